// One pixel's values over time.

import { showPin } from "./map.js";
import { address, byId, element, fill, get, latestOnly, menu, number, table, wordsOf } from "./parts.js";

const [HEIGHT, LEFT, BOTTOM, TOP] = [140, 48, 24, 12];
const latest = latestOnly();

export function hideSeries() {
  byId("series").hidden = true;
  showPin(null);
}

export async function showSeries(collection, place, terms) {
  const { lng: lon, lat } = place.wrap();
  const { series } = await latest(get(address([...wordsOf(collection), "series"], { lon, lat, datetime: terms.datetime })));
  if (!series.length) return hideSeries();
  const names = [...new Set(series.flatMap(it => Object.keys(it.values)))];
  const measured = names.filter(name => series.some(it => typeof it.values[name] === "number"));
  const charted = series.length > 2 && measured.length === names.length;
  const draw = name => {
    const title = element("b", {}, `${collection} at ${lat.toFixed(5)}, ${lon.toFixed(5)}`);
    const close = element("button", { onclick: hideSeries, "aria-label": "Close" }, "×");
    const rows = series.map(it => [it.datetime.slice(0, 10), ...names.map(band => it.values[band])]);
    fill(
      byId("series"),
      element("header", {}, title, charted && menu("Band", names.map(it => [it, it]), name, draw), close),
      charted ? chart(series, name, byId("series").clientWidth - 32) : table(["date", ...names], rows),
    );
  };
  byId("series").hidden = false;
  showPin(place);
  draw(names.includes("ndvi") ? "ndvi" : names[0]);
}

function chart(series, name, width) {
  const clear = series.filter(it => typeof it.values[name] === "number");
  const values = clear.map(it => it.values[name]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [first, last] = [series[0], series.at(-1)].map(it => Date.parse(it.datetime));
  const x = moment => LEFT + 8 + ((width - LEFT - 48) * (moment - first)) / (last - first || 1);
  const y = value => HEIGHT - BOTTOM - 8 - ((HEIGHT - BOTTOM - TOP - 8) * (value - low)) / (high - low || 1);
  const at = it => x(Date.parse(it.datetime));
  const dot = (it, cy, kind, text) =>
    element("svg:circle", { cx: at(it), cy, r: 3.5, class: kind }, element("svg:title", {}, `${it.datetime.slice(0, 10)}: ${text}`));
  const label = (px, py, side, text) => element("svg:text", { x: px, y: py, "text-anchor": side }, text);
  return element(
    "svg:svg",
    { role: "img", "aria-label": `${name} over time` },
    [low, (low + high) / 2, high].map(it => [
      element("svg:line", { x1: LEFT, x2: width, y1: y(it), y2: y(it), class: "rule" }),
      label(LEFT - 6, y(it) + 4, "end", it.toFixed(high - low > 20 ? 0 : 2)),
    ]),
    [0, 0.25, 0.5, 0.75, 1].map(share => first + share * (last - first))
      .map(it => label(x(it), HEIGHT - 4, "middle", new Date(it).toISOString().slice(0, 10))),
    element("svg:polyline", { points: clear.map(it => `${at(it)},${y(it.values[name])}`).join(" "), class: "trace" }),
    clear.map(it => dot(it, y(it.values[name]), "clear", number(it.values[name]))),
    series.filter(it => it.cloudy).map(it => dot(it, HEIGHT - BOTTOM + 2, "cloud", "cloud")),
  );
}
