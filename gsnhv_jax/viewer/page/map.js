// The slide and its layers. A position is a Leaflet point of [y, x], in the slide's own pixels.

import { leaflet as L } from "./leaflet/index.js";
import { $, address, element, figure, get, slide, toast } from "./page.js";

export { L };
const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
export const map = L.map("map", {
  crs,
  zoomSnap: 0.25,
  zoomControl: false,
  attributionControl: false,
  doubleClickZoom: false,
  fadeAnimation: false,
  preferCanvas: true,
  wheelPxPerZoomLevel: 90,
});
const sharp = devicePixelRatio > 1.4;
const OVERVIEW_SIDE = 160;

export const umPerPixel = () => slide.mpp / 2 ** map.getZoom();
export const zoomFor = (magnification) => Math.round(Math.log2((slide.mpp * magnification) / 10));
export const whole = () => L.latLngBounds([0, 0], [slide.size[1], slide.size[0]]);
export const shape = (geometry, style) => L.geoJSON(geometry, { style: { fill: false, ...style }, interactive: false });

// How the tiles of this zoom show nuclei.
export function detail() {
  const um = slide.mpp / 2 ** Math.round(map.getZoom());
  return um <= slide.outlinesUm ? "Outlines" : um <= slide.dotsUm ? "Dots" : "Density";
}

function tiles(route, query, options) {
  const url = `${address(route, { sharp, ...query })}&z={z}&x={x}&y={y}`;
  return L.tileLayer(url, { tileSize: slide.tile, bounds: whole(), minZoom: -16, maxZoom: 6, ...options });
}

let nucleiQuery = null;
let nucleiLayers = [];
let density = null;

// Settles once the nuclei that were last asked for are on the screen, or no longer wanted.
export const nucleiDrawn = (layer = nucleiLayers.at(-1)) =>
  layer?.isLoading() && new Promise((resolve) => layer.once("load remove", resolve));

// Draw the nuclei as `query` asks, or none. The old tiles stay until the new ones are there, so nothing blinks.
export function showNuclei(query) {
  if (JSON.stringify(query) === JSON.stringify(nucleiQuery)) return;
  nucleiQuery = query;
  const replace = (kept) => {
    nucleiLayers.splice(0, kept ? nucleiLayers.indexOf(kept) : Infinity).forEach((old) => old.remove());
    kept?.setOpacity(1);
  };
  if (query) {
    const minZoom = Math.ceil(Math.log2(slide.mpp / slide.dotsUm));
    const layer = tiles("nuclei", query, { minZoom, zIndex: 2, opacity: 0, className: "nuclei" });
    nucleiLayers.push(layer.once("load", () => replace(layer)).addTo(map));
    if (!layer.isLoading()) replace(layer);
  } else {
    replace(null);
  }
  showDensity();
}

async function showDensity() {
  const wanted = () => (detail() === "Density" && nucleiQuery && !nucleiQuery.taught ? address("density", nucleiQuery) : null);
  const key = wanted();
  if (key && density?.key !== key) {
    const answer = await get("density", nucleiQuery).catch((error) => toast(error.message));
    if (key !== wanted()) return;
    density?.layer?.remove();
    const options = { opacity: 0.72, pane: "tilePane", zIndex: 2, className: "density" };
    density = { key, layer: answer?.image && L.imageOverlay(answer.image, whole(), options) };
    $("legend-top").textContent = figure(answer?.top ?? 0);
    density.layer?.once("load", () => get("index").catch(() => {}));
  }
  key ? density.layer?.addTo(map) : density?.layer?.remove();
  $("legend").hidden = !(key && density.layer);
}

export function openSlide(keepView) {
  map.eachLayer((layer) => layer instanceof L.Renderer || layer.remove());
  [nucleiQuery, nucleiLayers, density] = [null, [], null];
  map.options.minZoom = -16;
  map.options.maxZoom = Math.max(zoomFor(160), 1);
  map.setMaxBounds(null);
  if (!keepView) map.fitBounds(whole(), { animate: false, padding: [8, 8] });
  map.options.minZoom = Math.min(Math.floor(map.getBoundsZoom(whole())) - 1, 0);
  const layer = tiles("tissue", {}, { zIndex: 1, className: "tissue" });
  layer.once("tileerror", () => toast("A part of the slide could not be read.")).addTo(map);

  const overview = $("overview");
  const [width, height] = slide.size.map((side) => `${(OVERVIEW_SIDE * side) / Math.max(...slide.size)}px`);
  Object.assign(overview.style, { width, height });
  overview.firstElementChild.src = address("overview");

  const button = (text, title, onclick, zoom) => element("button", { title, onclick, zoom }, text);
  const fitting = map.getBoundsZoom(whole());
  $("zoom").replaceChildren(
    button("−", "Zoom out", () => map.zoomOut()),
    button("+", "Zoom in", () => map.zoomIn()),
    button("Fit", "The whole slide", () => map.fitBounds(whole(), { padding: [8, 8] })),
    ...[2.5, 5, 10, 20, 40, 80]
      .filter((times) => zoomFor(times) >= fitting - 1)
      .map((times) => button(`${times}×`, `About ${times}×`, () => map.setZoom(zoomFor(times)), zoomFor(times))),
  );
  showPlace();
}

function showPlace() {
  const um = slide.mppAcross / 2 ** map.getZoom();
  const decade = 10 ** Math.floor(Math.log10(150 * um));
  const length = [5, 2, 1].map((digit) => digit * decade).find((each) => each <= 150 * um);
  const [label, bar] = $("scale").children;
  label.textContent = length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
  bar.style.width = `${length / um}px`;

  const view = map.getBounds();
  const scale = OVERVIEW_SIDE / Math.max(...slide.size);
  const [left, right] = [view.getWest(), view.getEast()].map((x) => Math.min(Math.max(x, 0), slide.size[0]) * scale);
  const [top, bottom] = [view.getSouth(), view.getNorth()].map((y) => Math.min(Math.max(y, 0), slide.size[1]) * scale);
  const frame = { left: `${left}px`, top: `${top}px`, width: `${right - left}px`, height: `${bottom - top}px` };
  Object.assign($("overview").lastElementChild.style, frame);
  $("overview").hidden = view.contains(whole());
  for (const button of $("zoom").children) button.ariaCurrent = button.zoom === map.getZoom();
}

map.on("move", showPlace).on("zoomend", showDensity);
$("overview").firstElementChild.onclick = ({ offsetX, offsetY }) =>
  map.panTo([offsetY, offsetX].map((at) => (at * Math.max(...slide.size)) / OVERVIEW_SIDE), { animate: false });

// A click from afar can't mean one cell, so it goes closer. Says whether it did.
export function zoomsIn(latlng, farthestUm) {
  if (umPerPixel() <= farthestUm) return false;
  map.setView(latlng, zoomFor(40));
  return true;
}
