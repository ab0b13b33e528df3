// Reviewing mitoses: one candidate at a time, the hot spot's first.

import { $, crop, element, figure, get, inTurn, post, slide, toast } from "./page.js";
import { L, map, shape, showNuclei, umPerPixel, whole, zoomFor, zoomsIn } from "./map.js";

const PAGE = 10;
const MORE = 20;
const RING_UM = 13;
const BADGES = { accepted: "✓", added: "+", rejected: "✕" };
const RINGS = {
  "": { color: "#ffd700" },
  accepted: { color: "#00c8ff" },
  added: { color: "#00c8ff" },
  rejected: { color: "#c9ced4", dashArray: "3 6" },
};
const marks = L.layerGroup();
let state, current, lower, done;

export const version = () => state?.version;

export function open() {
  [state, current, lower, done] = [null, null, 0, []];
}

export async function enter() {
  $("no-mitoses").hidden = slide.hasMitoses;
  $("mitoses").hidden = !slide.hasMitoses;
  showNuclei(null);
  if (!slide.hasMitoses) return;
  marks.addTo(map);
  await refresh();
  go(current ?? unjudged() ?? state.candidates[0]);
}

export const leave = () => marks.clearLayers().remove();
export const zoomed = () => state && drawMarks();

export async function refresh() {
  if (!slide.hasMitoses) return;
  state = await get("mitoses", { lower });
  current = state.candidates.find((each) => each.id === current?.id);
  draw();
}

const unjudged = () => state.candidates.find((each) => !each.verdict);

function nearest({ x, y }) {
  const away = (each) => Math.hypot(each.x - x, each.y - y) * slide.mpp;
  return state.candidates.filter((each) => away(each) <= RING_UM).sort((a, b) => away(a) - away(b))[0];
}

function go(candidate) {
  current = candidate;
  if (candidate) map.setView([candidate.y, candidate.x], Math.max(map.getZoom(), zoomFor(40)), { animate: false });
  draw();
}

function draw() {
  const { candidates, hotspot } = state;
  $("mitosis-count").textContent = figure(state.count);
  $("hotspot-count").textContent = hotspot ? figure(hotspot.count) : "–";
  $("hotspot-label").textContent = hotspot || !state.count ? `in the hot spot of ${state.hotspotMm2} mm²` : `under ${state.hotspotMm2} mm²: no hot spot`;
  $("to-hotspot").disabled = !hotspot;
  $("undo-verdict").disabled = !done.length;
  $("lower").hidden = !state.hasMore;
  const judged = candidates.filter((each) => each.verdict).length;
  $("reviewed").textContent = candidates.length ? `${figure(judged)} of ${figure(candidates.length)} reviewed` : "None found";

  $("candidate").hidden = !current;
  if (current) {
    $("candidate-crop").replaceChildren(crop(current.x, current.y, 284));
    const score = current.verdict !== "added" && `Score ${current.probability.toFixed(2)}`;
    const notes = [score, current.isLower && !current.verdict && "not counted", current.inHotspot && "in the hot spot", current.verdict];
    $("candidate-note").textContent = notes.filter(Boolean).join(" · ");
  }
  const start = Math.floor(Math.max(candidates.indexOf(current), 0) / PAGE) * PAGE;
  $("gallery").replaceChildren(
    ...candidates.slice(start, start + PAGE).map((each) =>
      element(
        "button",
        { className: each.verdict, ariaCurrent: each === current, ariaLabel: each.verdict || "not reviewed", onclick: () => inTurn(() => go(nearest(each))) },
        crop(each.x, each.y, 96),
        each.verdict ? element("b", {}, BADGES[each.verdict]) : "",
      ),
    ),
  );
  drawMarks();
}

function drawMarks() {
  marks.clearLayers();
  if (state.hotspot) {
    marks.addLayer(shape(state.hotspot.shape, { color: "white", weight: 5 }));
    marks.addLayer(shape(state.hotspot.shape, { color: "#006eff", weight: 2.5 }));
  }
  const radius = Math.max(RING_UM / umPerPixel(), 4.5);
  for (const each of state.candidates) {
    const weight = each === current ? 3.5 : 2;
    const dashArray = each.isLower && !each.verdict ? "8 6" : RINGS[each.verdict].dashArray;
    for (const style of [{ color: "#1d2530", opacity: 0.7, weight: weight + 2 }, { ...RINGS[each.verdict], weight }])
      marks.addLayer(L.circleMarker([each.y, each.x], { radius, fill: false, interactive: false, dashArray, ...style }));
  }
}

async function judge({ x, y }, mitosis) {
  done.push(await post("verdict", { x, y, mitosis }));
  await refresh();
}

async function judgeCurrent(mitosis) {
  if (!current) return;
  await judge(current, mitosis);
  if (unjudged()) go(unjudged());
  else toast("All reviewed. The counts and tables follow your verdicts.");
}

async function undo() {
  if (!done.length) return;
  const { x, y, before } = done.at(-1);
  await post("verdict", { x, y, mitosis: before });
  done.pop();
  await refresh();
  go(nearest({ x, y }) ?? current ?? unjudged());
}

export async function click(latlng) {
  if (!state || !whole().contains(latlng)) return;
  const place = { x: latlng.lng, y: latlng.lat };
  if (nearest(place)) return go(nearest(place));
  if (zoomsIn(latlng, slide.outlinesUm)) return;
  await judge(place, true);
  current = nearest(place);
  draw();
  toast(current ? "Added a mitosis. Z undoes it." : "This lies outside the regions that were analysed, so it is not counted.");
}

function step(by) {
  const next = state?.candidates[state.candidates.indexOf(current) + by];
  if (next) go(next);
}

async function showLower() {
  lower += MORE;
  await refresh();
  go(unjudged() ?? current);
}

export const keys = { a: () => judgeCurrent(true), r: () => judgeCurrent(false), z: undo, arrowleft: () => step(-1), arrowright: () => step(1) };
for (const [id, action] of Object.entries({ accept: keys.a, reject: keys.r, "undo-verdict": undo, lower: showLower }))
  $(id).onclick = () => inTurn(action);
$("to-hotspot").onclick = () => map.fitBounds(shape(state.hotspot.shape).getBounds(), { padding: [20, 20] });
$("to-all").onclick = () => map.fitBounds(whole());
