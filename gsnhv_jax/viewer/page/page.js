// Asking the server, and making elements. Users' text only ever goes into text nodes.

export const $ = (id) => document.getElementById(id);
export const css = (colour) => `rgb(${colour.join(" ")})`;
export const figure = (number) => number.toLocaleString("en");

export function element(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

export const swatch = (colour) => element("i", { className: "swatch", style: { background: css(colour) } });
export const tableRow = (...cells) => element("tr", {}, ...cells.map((cell) => (cell.tagName ? cell : element("td", {}, cell))));

let toastTimer;
export function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 3000 + 40 * text.length);
}

// The slide that is shown: `id` is its folder's name, and the rest is what the server says about it.
export const slide = {};

// With the version, the browser shows no picture again that was of earlier results.
export const address = (route, query = {}) => `${route}?${new URLSearchParams({ slide: slide.id, version: slide.version, ...query })}`;

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The viewer has stopped, so nothing more is saved. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const get = (route, query) => ask(query === null ? route : address(route, query));
export const post = (route, body = {}) => ask(address(route), { method: "POST", body: JSON.stringify(body) });

export const crop = (x, y, side) =>
  element("img", { alt: "", src: address("crop", { x, y, side: Math.round(side * devicePixelRatio) }) });

// What a person does takes effect in the order done, however quickly the keys follow each other.
let queue = Promise.resolve();
export const inTurn = (action) => (queue = queue.then(action).catch((error) => toast(error.message)));
