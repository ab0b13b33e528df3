// The slide that is open, the mode, and what goes to it: clicks, keys and other tabs' changes.

import { $, element, get, inTurn, post, slide, toast } from "./page.js";
import { map, openSlide } from "./map.js";
import * as look from "./look.js";
import * as review from "./review.js";
import * as teach from "./teach.js";

const POLL_MS = 2000;
const modes = { look, review, teach };
let mode = "look";

async function setMode(name) {
  modes[mode].leave();
  document.body.dataset.mode = mode = name;
  for (const tab of document.querySelectorAll("[role=tab]")) {
    tab.ariaSelected = tab.dataset.mode === name;
    $(tab.dataset.mode).hidden = tab.dataset.mode !== name;
  }
  name === "review" ? map.keyboard.disable() : map.keyboard.enable();
  await modes[name].enter();
}

async function open(id) {
  const about = await get("about", { slide: id }).finally(() => ($("slides").value = slide.id ?? id));
  const isSame = id === slide.id && String(about.size) === String(slide.size);
  modes[mode].leave();
  Object.assign(slide, about, { id });
  history.replaceState(null, "", `#${new URLSearchParams({ slide: id })}`);
  $("slides").value = id;
  $("title").textContent = document.title = slide.name;
  $("subtitle").textContent = [`${+slide.mpp.toFixed(3)} µm per pixel`, `model ${slide.model.name}`, slide.model.terms].filter(Boolean).join(" · ");
  $("moved").hidden = !slide.missing;
  $("moved-cause").textContent = `${slide.missing} Where is it now?`;
  openSlide(isSame);
  for (const each of Object.values(modes)) each.open();
  await setMode(slide.classes.length ? mode : "review");
}

async function catchUp() {
  const versions = await get("versions");
  if (versions.look !== slide.version) await open(slide.id);
  else if (modes[mode].version?.() && modes[mode].version() !== versions[mode]) await modes[mode].refresh();
}

async function poll() {
  if (!document.hidden && slide.id) await inTurn(catchUp);
  setTimeout(poll, POLL_MS);
}

map.on("click", ({ latlng }) => (document.activeElement.type === "text" && document.activeElement.blur(), inTurn(() => modes[mode].click(latlng))));
map.on("moveend", () => modes[mode].moved?.()).on("zoomend", () => modes[mode].zoomed?.());
for (const tab of document.querySelectorAll("[role=tab]")) tab.onclick = () => inTurn(() => setMode(tab.dataset.mode));

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const action = Object.hasOwn(modes[mode].keys, key) && modes[mode].keys[key];
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (!action || isShortcut || event.target.type === "text") return;
  event.preventDefault();
  // A key that is held down must not judge what nobody has seen.
  if (!event.repeat || key.startsWith("arrow")) inTurn(action);
});

$("moved").onsubmit = (event) => {
  event.preventDefault();
  toast("Checking that it is the same slide…");
  inTurn(async () => {
    await post("place", { path: $("place").value });
    $("toast").hidden = true;
    await open(slide.id);
  });
};

inTurn(async () => {
  const { slides } = await get("cohort", null);
  $("slides").append(...slides.map((id) => element("option", { value: id }, id)));
  $("cohort").hidden = slides.length < 2;
  $("title").hidden = slides.length > 1;
  $("slides").onchange = ({ target: { value } }) => ($("slides").blur(), inTurn(() => open(value)));
  $("next-slide").onclick = () => inTurn(() => open(slides[(slides.indexOf($("slides").value) + 1) % slides.length]));
  const asked = new URLSearchParams(location.hash.slice(1)).get("slide");
  await open(slides.includes(asked) ? asked : slides[0]);
});
setTimeout(poll, POLL_MS);
