// What is chosen lies in the address, as #collection/item. Everything else follows from that.

import { downloads, facts, figures, lineage, section, services } from "./details.js";
import { fit, map, showFootprints, showLegend, showTiles } from "./map.js";
import { address, anchor, buttons, byId, element, fill, get, latestOnly, menu, wordsOf } from "./parts.js";
import { hideSeries, showSeries } from "./series.js";

const PAGE = 200;
const FIELDS = ["geometry", "bbox", "assets.preview.href", "datetime", "title", "eo:cloud_cover", "swath:kind", "swath:label", "swath:uncertain"];
const form = byId("filters");
const [latestList, latestView] = [latestOnly(), latestOnly()];
const state = { collections: [], collection: null, id: null, items: [], next: null, style: null, against: null };

const linkOf = (document, rel) => document.links.find(it => it.rel === rel)?.href;

function selection() {
  const { from, to, cloud } = form.elements;
  const datetime = (from.value || to.value) && `${from.value ? `${from.value}T00:00:00Z` : ".."}/${to.value ? `${to.value}T23:59:59Z` : ".."}`;
  return { datetime, filter: cloud.value < 100 && `eo:cloud_cover <= ${cloud.value} OR eo:cloud_cover IS NULL` };
}

function viewBox() {
  const [west, south, east, north] = map.getBounds().toBBoxString().split(",").map(Number);
  const [left, right] = east - west >= 360 ? [-180, 180] : [west, east].map(it => L.Util.wrapNum(it, [-180, 180], true));
  return [left, Math.max(south, -90), right, Math.min(north, 90)];
}

async function list(more) {
  const terms = { ...selection(), limit: PAGE, fields: FIELDS, bbox: form.elements.inview.checked && viewBox() };
  const page = await latestList(get(more ? state.next : address([...wordsOf(state.collection.id), "items"], terms)));
  state.items = [...(more ? state.items : []), ...page.features];
  state.next = linkOf(page, "next");
  showItems();
}

function showItems() {
  const row = ({ id, collection, properties: it, assets }) => {
    const picture = it["swath:kind"] !== "remote" && assets?.preview;
    const label = it["swath:uncertain"] ? "uncertain" : it["swath:label"];
    const note = label ?? (it["eo:cloud_cover"] == null ? "" : `${Math.round(it["eo:cloud_cover"])}% cloud`);
    const dated = ["raster", "remote"].includes(it["swath:kind"]) && it.datetime.slice(0, 10);
    return element("li", {}, element(
      "a", { href: anchor(collection, id), title: id, "aria-current": id === state.id },
      picture && element("img", { src: picture.href, alt: "", loading: "lazy" }),
      element("span", {}, it.title ?? (dated || id)), element("small", {}, note),
    ));
  };
  fill(byId("items"), state.items.map(row));
  fill(byId("count"), `${state.items.length}${state.next ? "+" : ""} item${state.items.length === 1 ? "" : "s"}`);
  byId("more").hidden = !state.next;
  showFootprints(state.items, state.id, it => (location.hash = anchor(it.collection, it.id)));
}

// The tiles of an item or a collection, in the chosen style if it has that.
async function tilesOf(words, terms, style) {
  const found = await get(address([...words, "tilejson.json"], terms));
  const has = found["swath:styles"].some(it => it.name === style);
  const styled = has ? await get(address([...words, "tilejson.json"], { ...terms, style })) : found;
  return { ...styled, style: found["swath:styles"].find(it => !has || it.name === style) };
}

async function gather() {
  const words = wordsOf(state.collection.id, state.id);
  const [subject, details] = state.id ? await Promise.all([words, [...words, "details"]].map(it => get(address(it)))) : [state.collection];
  const source = role => details?.lineage.find(it => it.input && it.role === role);
  const scene = source("scene");
  // A restored scene is shown against its cloudy source, unless something else is asked for.
  const against = state.against ?? (scene ? `${scene.collection}/${scene.id}` : "");
  const placed = linkOf(subject, "tilejson") && (state.id || state.items.some(it => it.geometry));
  const own = placed && (await tilesOf(words, state.id ? {} : selection(), state.style));
  const other = own && against && (await tilesOf(wordsOf(...against.split("/")), {}, own.style.name));
  const photo = source("photo") && (await get(address(wordsOf(source("photo").collection, source("photo").id))).catch(() => null));
  return { subject, details, scene, against, own, other, photo };
}

async function view(moving) {
  const { subject, details, scene, against, own, other, photo } = await latestView(gather());
  const set = key => value => { state[key] = value; view(); };
  const box = state.id ? subject.bbox : state.items.some(it => it.geometry) && subject.extent.spatial.bbox[0];
  if (moving && box) fit(box, state.id || moving === "gently");
  showTiles(own, other, [scene && against.includes("/") ? "Cloudy" : against, scene ? "Restored" : state.collection.id]);
  showLegend([own?.style, other?.style].find(it => it?.classes ?? it?.ramp));
  showItems();
  const rivals = state.collections.filter(it => linkOf(it, "tilejson") && it !== state.collection).map(it => [it.id, it.id]);
  const options = [["", "nothing"], ...(scene ? [[`${scene.collection}/${scene.id}`, "the cloudy scene"]] : []), ...rivals];
  const layers = own && [
    section("Layers", buttons(own["swath:styles"].map(it => [it.name, it.title]), own.style.name, set("style"))),
    section("Swipe against", menu("Swipe against", options, against, set("against"))),
  ];
  if (!state.id) {
    const period = subject.extent.temporal.interval[0].map(it => it.slice(0, 10)).join(" to ");
    const hint = own && "The newest clear pixels of the selection are shown. Click for a pixel's values.";
    const lines = [subject.description, period, hint].map(it => it && element("p", { class: "dim" }, it));
    return fill(byId("details"), element("h3", {}, subject.id), lines, layers, services(subject.links));
  }
  const stored = subject.properties["swath:kind"] !== "remote";
  const picture = stored && !own && (photo ?? subject).assets.preview;
  fill(
    byId("details"),
    facts(subject), picture && element("img", { src: picture.href, alt: "Preview" }), layers,
    figures(subject, details.scores), lineage(details.lineage), downloads(subject),
  );
}

async function follow() {
  const [name, id] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const drawn = state.collections.filter(it => it.summaries["swath:kind"].includes("raster"));
  const collection = state.collections.find(it => it.id === name) ?? drawn[0] ?? state.collections[0];
  if (!collection) return fill(byId("details"), "This workspace has no items yet.");
  const changed = collection !== state.collection;
  Object.assign(state, { collection, id: collection.id === name ? id : null });
  byId("message").hidden = true;
  const row = it => element("li", {}, element("a", { href: anchor(it.id), "aria-current": it === collection }, element("span", {}, it.id), element("small", {}, it.description.replace(/ items?$/, ""))));
  fill(byId("collections"), state.collections.map(row));
  byId("cloudy").hidden = !collection.summaries["swath:kind"].some(it => ["raster", "remote"].includes(it));
  if (changed) {
    Object.assign(state, { style: null, against: null });
    hideSeries();
    await list();
  } else if (state.against?.includes("/")) state.against = null;
  await view(changed && !state.id ? "wholly" : "gently");
}

function complain(error) {
  fill(byId("message"), error.message);
  byId("message").hidden = false;
}

addEventListener("unhandledrejection", event => complain(event.reason));
addEventListener("hashchange", follow);
form.oninput = () => (form.elements.shown.value = `${form.elements.cloud.value}%`);
form.onchange = () => { byId("message").hidden = true; list().then(() => view()); };
byId("more").onclick = () => list(true);
map.on("moveend", () => form.elements.inview.checked && list());
map.on("click", event => showSeries(state.collection.id, event.latlng, selection()));
get(address(["collections"])).then(found => { state.collections = found.collections; follow(); });
