// The panel about an item: facts, classes, scores, lineage and downloads.

import { anchor, element, number, table } from "./parts.js";

const FORMATS = { "cloud-optimized": "COG", copc: "COPC", parquet: "Parquet", html: "HTML", image: "picture" };

export const section = (title, ...content) => content.flat(9).some(Boolean) && [element("h2", {}, title), content];

export function facts(item) {
  const it = item.properties;
  const percent = (value, whole = 100) => value != null && `${((100 * value) / whole).toFixed(1)}%`;
  const rows = {
    Kind: it["swath:kind"],
    Time: it.end_datetime ? `${it.datetime.slice(0, 10)} to ${it.end_datetime.slice(0, 10)}` : it.datetime.replace("T", " ").slice(0, 16),
    Label: it["swath:uncertain"] ? `uncertain, as ${it["swath:reason"]}` : it["swath:label"],
    Confidence: percent(it["swath:confidence"], 1),
    Cloud: percent(it["eo:cloud_cover"]),
    Filled: percent(it["swath:filled"]),
    Grid: it["proj:shape"] && [`${it["proj:shape"][1]} × ${it["proj:shape"][0]}`, it["proj:code"]].filter(Boolean).join(", "),
    Points: number(it["pc:count"]),
    Network: it["mlm:architecture"],
    Place: !item.geometry && "none on Earth",
  };
  const shown = Object.entries(rows).filter(([, value]) => value);
  return [
    element("h3", {}, it.title ?? item.id),
    element("p", { class: "dim" }, `${item.collection}, version ${it["swath:version"]}`),
    it["swath:stale"] && element("p", { class: "warning" }, "Stale: its inputs have changed."),
    element("dl", {}, shown.map(([name, value]) => [element("dt", {}, name), element("dd", {}, String(value))])),
  ];
}

export function figures(item, scores) {
  const [stats, chances] = [item.properties["swath:class_stats"], item.properties["swath:probabilities"]];
  const unit = stats?.[0]?.hectares == null ? "count" : "hectares";
  return [
    section("Probabilities", chances && table(["class", "probability"], Object.entries(chances).sort((a, b) => b[1] - a[1]).map(([name, it]) => [name, it.toFixed(3)]))),
    section("Classes", stats?.length && table(["class", unit], stats.map(it => [it.name, it[unit]]))),
    scores.filter(it => it.brief).map(it => section(it.title, element("p", { class: "dim" }, it.text), table(it.columns, it.rows))),
  ];
}

export function lineage(relatives) {
  const list = input => {
    const groups = Map.groupBy(relatives.filter(it => it.input === input), it => `${it.collection} ${it.role}`);
    return [...groups.values()].map(group => {
      const { collection, role } = group[0];
      const link = (it, text) => element("a", { href: anchor(it.collection, it.id) }, text);
      const part = input && element("small", {}, ` ${role}`);
      if (group.length === 1) return element("div", {}, link(group[0], `${collection}/${group[0].id}`), part);
      const members = element("ul", {}, group.map(it => element("li", {}, link(it, it.id))));
      return element("details", {}, element("summary", {}, `${group.length} items of ${collection}`, part), members);
    });
  };
  return [section("Made from", list(true)), section("Used by", list(false))];
}

export function downloads(item) {
  const files = Object.entries(item.assets).filter(([key, it]) => /^https?:/.test(it.href) && !it.type?.includes("zarr") && key !== "header");
  const format = type => Object.entries(FORMATS).find(([word]) => type?.includes(word))?.[1] ?? "file";
  const groups = Map.groupBy(files, ([, it]) => format(it.type));
  const link = (href, text) => [element("a", { href, target: "_blank", rel: "noreferrer" }, text), " \u00a0"];
  const rows = [...groups].map(([name, own]) => [name, own.map(([key, it]) => link(it.href, key))]);
  return section("Downloads", rowsOf(rows), services(item.links));
}

export function services(links) {
  const names = { self: "STAC", tilejson: "TileJSON", wmts: "WMTS" };
  const found = links.filter(it => it.rel in names).map(it => [element("a", { href: it.href, target: "_blank" }, names[it.rel]), " \u00a0"]);
  return rowsOf([["Links", found]]);
}

const rowsOf = rows => element("dl", {}, rows.map(([name, own]) => [element("dt", {}, name), element("dd", {}, own)]));
