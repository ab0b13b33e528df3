// Teaching: name classes, click nuclei, and see the rest follow.

import { $, crop, css, element, figure, get, inTurn, post, slide, swatch, tableRow, toast } from "./page.js";
import { L, detail, map, nucleiDrawn, showNuclei, umPerPixel, zoomsIn } from "./map.js";

const ENOUGH = 15;
const marks = L.layerGroup();
const ring = L.layerGroup();
let state, brush, done, skipped, doubtful, asking, onScreen;
let [active, shown, studying, studyAgain, reading, studied] = [false, true, false, false, false, 0];

export const version = () => state?.version;

export function open() {
  [state, done, skipped, doubtful, onScreen] = [null, [], new Set(), [], null];
}

export async function enter() {
  active = true;
  showNuclei(null);
  for (const id of ["new-class", "save"]) $(id).hidden = !slide.classes.length;
  $("advice").textContent = slide.classes.length ? "Loading the model…" : "This slide has not been segmented.";
  map.addLayer(marks).addLayer(ring);
  await refresh();
}

export function leave() {
  active = false;
  for (const layer of [marks, ring]) layer.clearLayers().remove();
  $("doubt").hidden = true;
}

export async function refresh() {
  if (!slide.classes.length) return;
  state = await get("teaching");
  if (!state.classes.some((each) => each.name === brush)) brush = state.classes[0]?.name;
  draw();
  moved();
}

function draw() {
  const { classes } = state;
  $("taught-classes").replaceChildren(
    ...classes.map(({ name, colour, count }, index) =>
      element(
        "label",
        { className: "line" },
        element("input", { type: "radio", name: "brush", checked: name === brush, onchange: () => choose(index) }),
        swatch(colour),
        element("span", {}, name),
        element("button", { className: "link", onclick: () => inTurn(() => change(name, count)) }, count ? "Rename" : "Remove"),
        element("small", {}, figure(count)),
        index < 9 ? element("kbd", {}, index + 1) : "",
      ),
    ),
  );
  $("undo-click").disabled = !done.length;
  $("save").disabled = !state.ready;
  marks.clearLayers();
  for (const { x, y, name } of state.clicks) {
    const fillColor = css(classes.find((each) => each.name === name)?.colour ?? [128, 128, 128]);
    marks.addLayer(L.circleMarker([y, x], { radius: 4.5, color: "white", weight: 1.5, fillColor, fillOpacity: 1, interactive: false }));
  }
  recolour();
  advise();
}

const recolour = () => showNuclei(shown ? { taught: `${state.version}-${studied}` } : null);

function advise() {
  const few = state.classes.find((each) => each.count < ENOUGH);
  const empty = state.classes.find((each) => !each.count);
  const advice =
    state.classes.length < 2 ? "Name at least two classes, so that every kind of nucleus has one."
    : detail() === "Density" ? "Zoom in to see nuclei."
    : empty ? `Choose ${empty.name}, and click some of its nuclei.`
    : few ? `Click those that are wrong. About ${ENOUGH} of each class are a good start.`
    : "Look at other places too, and click those that are wrong.";
  const unread =
    state.stored || !state.ready || detail() === "Density" ? ""
    : reading ? " Reading the white nuclei…"
    : detail() === "Dots" ? " Any that are still white are read when you go closer."
    : "";
  const leftOut = Object.entries(state.leftOut).map(([why, count]) => ` Left out, ${why}: ${count}.`);
  $("advice").textContent = advice + unread + leftOut.join("");
}

// Without stored embeddings the view is read in short steps. Each waits until the last is drawn, so a click goes first.
export async function moved() {
  studyAgain = true;
  if (studying) return;
  studying = true;
  while (studyAgain) {
    await nucleiDrawn();
    studyAgain = false;
    if (active && state) await study();
  }
  studying = false;
}

async function study() {
  const [view, id] = [map.getBounds(), slide.id];
  const [left, top, right, bottom] = [view.getWest(), view.getSouth(), view.getEast(), view.getNorth()].map(Math.round);
  const asked = detail() !== "Density" && get("study", { left, top, right, bottom });
  const answer = asked && (await asked.catch((error) => toast(error.message)));
  const isNew = reading || answer?.isNew; // Another tab may have read the last of it.
  reading = Boolean(answer) && !answer.isDone;
  studyAgain ||= reading;
  if (!active || !state || id !== slide.id) return;
  if (isNew && state.ready) studied++;
  // The question on the screen stays while more is read, or it would change under the pointer.
  if (!(isNew && asking && view.contains([asking[1], asking[0]]))) doubtful = answer?.doubtful ?? [];
  recolour();
  advise();
  offer();
}

function offer() {
  const place = detail() !== "Density" && doubtful.find((each) => !skipped.has(String(each)));
  asking = place;
  ring.clearLayers();
  $("doubt").hidden = !place;
  if (!place) return;
  const [x, y] = place;
  const pass = () => (skipped.add(String(place)), offer());
  const answer = (name) => (pass(), inTurn(() => give(x, y, name)));
  $("skip").onclick = pass;
  // A button that is replaced between press and release gets no click.
  const question = JSON.stringify([place, state.classes.map(({ name, colour }) => [name, colour])]);
  if (question !== onScreen) {
    onScreen = question;
    $("doubt-crop").replaceChildren(crop(x, y, 284));
    $("doubt-classes").replaceChildren(
      ...state.classes.map(({ name, colour }) => element("button", { onclick: () => answer(name) }, swatch(colour), name)),
    );
  }
  const radius = Math.max(8.4 / umPerPixel(), 10);
  for (const style of [{ color: "#1d2530", weight: 5 }, { color: "white", weight: 2.5 }])
    ring.addLayer(L.circleMarker([y, x], { radius, fill: false, interactive: false, ...style }));
}

function choose(index) {
  brush = state?.classes[index]?.name ?? brush;
  if (state) draw();
}

async function change(old, count) {
  const typed = count ? prompt(`A new name for ${old}`, old) : null;
  if (count && !typed) return;
  await post("class", { old, new: typed });
  done = [];
  await refresh();
}

async function give(x, y, name, secondClickClears = false) {
  const { before } = await post("click", { x, y, name });
  if (secondClickClears && before === name) await post("click", { x, y, name: null });
  done.push({ x, y, name: before });
  asking = null;
  $("saved").replaceChildren();
  await refresh();
}

export async function click(latlng) {
  if (!state || zoomsIn(latlng, 1.5)) return;
  if (brush) return give(latlng.lng, latlng.lat, brush, true);
  toast("Name a class first.");
  $("class-name").focus();
}

async function undo() {
  if (!done.length) return;
  await post("click", done.at(-1));
  done.pop();
  await refresh();
}

async function save() {
  const { path, accuracy, terms } = await post("model");
  const rows = accuracy.map(([name, share]) => tableRow(name, share === null ? "too few" : `${Math.round(100 * share)}%`));
  $("saved").replaceChildren(
    element("p", {}, "Saved as ", element("code", {}, path)),
    element("p", { className: "quiet" }, `It has the outlines of ${state.model}. Give it to gsnhv segment as its model. ${terms}`),
    element("h2", {}, "Right on your clicks, when held out"),
    element("table", {}, ...rows),
  );
  $("saved").scrollIntoView({ block: "nearest" });
}

$("new-class").onsubmit = (event) => {
  event.preventDefault();
  const typed = $("class-name").value.trim().replace(/\s+/g, " ");
  $("class-name").value = "";
  inTurn(async () => {
    await post("class", { old: null, new: typed });
    brush = typed;
    await refresh();
  });
};
$("undo-click").onclick = () => inTurn(undo);
$("save").onclick = () => inTurn(save);
export const keys = { z: undo, o: () => ((shown = !shown), state && recolour()) };
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => choose(digit - 1);
