// Looking: the switches, and one nucleus's figures.

import { $, address, css, element, figure, get, slide, swatch, tableRow } from "./page.js";
import { L, detail, map, shape, showNuclei, zoomsIn } from "./map.js";

const MEASUREMENTS = {
  area_um2: ["Area", 1, " µm²"],
  perimeter_um: ["Perimeter", 1, " µm"],
  major_axis_um: ["Length", 1, " µm"],
  minor_axis_um: ["Width", 1, " µm"],
  eccentricity: ["Eccentricity", 2, ""],
  solidity: ["Solidity", 2, ""],
  hematoxylin_mean: ["Hematoxylin, mean", 2, " OD"],
  hematoxylin_std: ["Hematoxylin, spread", 2, " OD"],
};
const chosen = L.layerGroup();
let glass, regions;

export function open() {
  const total = slide.classes.reduce((sum, each) => sum + each.count, 0);
  const lines = slide.classes.map(({ name, colour, count }) =>
    element(
      "label",
      { className: "line", title: `${((100 * count) / (total || 1)).toFixed(1)}% of ${figure(total)}` },
      element("input", { type: "checkbox", checked: true, onchange: draw }),
      swatch(colour),
      element("span", {}, name),
      element("small", {}, figure(count)),
    ),
  );
  $("classes").replaceChildren(...(lines.length ? lines : [element("p", { className: "quiet" }, "This slide has not been segmented.")]));

  glass = slide.maskSize && L.imageOverlay(address("glass"), [[0, 0], slide.maskSize.toReversed()], { pane: "tilePane", zIndex: 3 });
  regions = L.layerGroup(
    slide.regions.flatMap(({ label, shape: geometry }) => [
      shape(geometry, { color: "white", weight: 4 }),
      L.geoJSON(geometry, { style: { color: "#1d2530", weight: 2, fill: false } }).bindTooltip(element("span", {}, label), { sticky: true }),
    ]),
  );
  $("show-glass").parentElement.hidden = !glass;
  $("show-regions").parentElement.hidden = !slide.regions.length;
  $("show-nuclei").parentElement.hidden = !slide.classes.length;
  drawLayers();
  describe(null);
}

function drawLayers() {
  $("show-glass").checked ? glass?.addTo(map) : glass?.remove();
  $("show-regions").checked ? regions.addTo(map) : regions.remove();
}

export function draw() {
  const hidden = [...$("classes").querySelectorAll("input")].flatMap((box, index) => (box.checked ? [] : [index]));
  showNuclei($("show-nuclei").checked && slide.classes.length ? { hidden: hidden.join(",") } : null);
}

export function enter() {
  chosen.addTo(map);
  moved();
  draw();
}

export const leave = () => chosen.remove();
export const moved = () => ($("nuclei-as").textContent = detail());

export async function click(latlng) {
  if (slide.classes.length && !zoomsIn(latlng, slide.dotsUm)) describe(await get("nucleus", { x: latlng.lng, y: latlng.lat }));
}

function describe(nucleus) {
  chosen.clearLayers();
  if (!nucleus) return $("nucleus").replaceChildren(element("p", { className: "quiet" }, "Drag to move and scroll to zoom. Click a nucleus for its figures."));
  const { row } = nucleus;
  chosen.addLayer(shape(nucleus.shape, { color: "#1d2530", weight: 6 })).addLayer(shape(nucleus.shape, { color: "white", weight: 3 }));
  const chances = slide.classes.map(({ name, colour }) => {
    const chance = row[`probability_${name}`] ?? 0;
    const bar = element("div", { style: { width: `${100 * chance}%`, background: css(colour) } });
    return tableRow(name, element("td", { className: "bar" }, bar), `${Math.round(100 * chance)}%`);
  });
  const measured = Object.entries(MEASUREMENTS)
    .filter(([key]) => row[key] != null)
    .map(([key, [label, digits, unit]]) => tableRow(label, row[key].toFixed(digits) + unit));
  $("nucleus").replaceChildren(
    element("h3", {}, swatch(slide.classes.find((each) => each.name === row.class).colour), row.class),
    element("table", {}, ...chances),
    element("table", {}, ...measured, tableRow("Id", String(row.id))),
  );
}

$("show-nuclei").onchange = draw;
$("show-glass").onchange = $("show-regions").onchange = drawLayers;
export const keys = { o: () => $("show-nuclei").click() };
