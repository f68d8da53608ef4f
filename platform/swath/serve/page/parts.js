// What the rest of the page is built from. Text only ever becomes text nodes.

export function element(tag, attributes = {}, ...children) {
  const svg = tag.startsWith("svg:");
  const node = svg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "background") node.style.background = value;
    else node.setAttribute(name, value);
  }
  fill(node, children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(9).filter(it => it || it === 0));
}

export const byId = id => document.getElementById(id);

export function address(words, terms = {}) {
  const given = Object.entries(terms).filter(([, value]) => value || value === 0);
  const root = location.origin + location.pathname.replace(/map\/[^/]*$/, "");
  const query = given.length ? `?${new URLSearchParams(given)}` : "";
  return root + words.map(encodeURIComponent).join("/") + query;
}

export const wordsOf = (collection, id) => ["collections", collection, ...(id ? ["items", id] : [])];

export const anchor = (collection, id) => `#${[collection, id].filter(Boolean).map(encodeURIComponent).join("/")}`;

export async function get(url) {
  const response = await fetch(url);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.description ?? answer.detail);
  return answer;
}

// Answers may come out of order. Only the one that was asked for last is used.
export function latestOnly() {
  let asked = 0;
  return promise => {
    const own = ++asked;
    return promise.then(answer => (own === asked ? answer : new Promise(() => {})));
  };
}

export function number(value) {
  if (typeof value !== "number") return value ?? "";
  if (Math.abs(value) >= 1e9) return value.toExponential(2);
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function table(columns, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((it, n) => element(tag, {}, String(n ? number(it) : it ?? ""))));
  return element("div", { class: "wide" }, element("table", {}, line("th", columns), rows.map(it => line("td", it))));
}

export const swatch = colour => element("i", { class: "swatch", background: colour });

export function buttons(choices, chosen, choose) {
  const one = ([name, title]) =>
    element("button", { "aria-pressed": name === chosen, onclick: () => choose(name) }, title);
  return element("div", { class: "buttons" }, choices.map(one));
}

export function menu(label, choices, chosen, choose) {
  const options = choices.map(([value, title]) => element("option", { value }, title));
  const node = element("select", { "aria-label": label, onchange: () => choose(node.value) }, options);
  node.value = chosen;
  return node;
}
