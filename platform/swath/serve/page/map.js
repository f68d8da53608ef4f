// The map: footprints, tiles, the swipe and the legend. It has no base map, which would need the internet.

import { byId, element, fill, number, swatch } from "./parts.js";

const COLOURS = ["#e8c547", "#d1495b", "#4fbfb0", "#f08a3c", "#b48ad0", "#9ccb5b", "#5b9bd5", "#e69ac0", "#b9783f", "#f4f1de"];
const UNCERTAIN = "#8b959c";

export const map = L.map("map", { attributionControl: false, maxZoom: 22, zoomSnap: 0.25, zoomAnimation: false, fadeAnimation: false });
map.setView([20, 0], 2);
L.control.scale({ imperial: false }).addTo(map);
const layers = L.layerGroup().addTo(map);
const outlines = L.layerGroup().addTo(map);
const pin = L.circleMarker([0, 0], { radius: 6, color: "#fff", fillColor: "#0b6e75", fillOpacity: 1, interactive: false });
const slider = byId("swipe").querySelector("input");
let compared = null;

export function fit([west, south, east, north], unlessVisible) {
  const box = L.latLngBounds([south, west], [north, east < west ? east + 360 : east]);
  const [view, zoom] = [map.getBounds(), map.getBoundsZoom(box)];
  if (unlessVisible && view.intersects(box) && (west === east ? 12 : zoom - 2) < map.getZoom()) return;
  map.fitBounds(box, { padding: [16, 16], maxZoom: west === east ? 17 : 21, animate: false });
}

export function showFootprints(items, chosen, choose) {
  const labelOf = it => (it.properties["swath:uncertain"] ? "uncertain" : it.properties["swath:label"]);
  const labels = [...new Set(items.map(labelOf).filter(Boolean))].sort();
  const colourOf = label => (label === "uncertain" ? UNCERTAIN : COLOURS[labels.indexOf(label) % COLOURS.length]);
  const drawn = new Set();
  outlines.clearLayers();
  for (const item of items.filter(it => it.geometry)) {
    const [own, point] = [item.id === chosen, item.geometry.type === "Point"];
    if (!point && !own && drawn.has(String(item.bbox))) continue;
    drawn.add(String(item.bbox));
    const look = { color: own || point ? "#fff" : "#7fd1d6", weight: own ? 3 : 1, fill: point, fillOpacity: 1, bubblingMouseEvents: !point };
    look.fillColor = colourOf(labelOf(item)) ?? "#7fd1d6";
    const marker = (_, place) => L.circleMarker(place, { radius: own ? 10 : 6, ...look });
    const coordsToLatLng = ([lon, lat]) => L.latLng(lat, item.bbox[0] > item.bbox[2] && lon < 0 ? lon + 360 : lon);
    const shape = L.geoJSON(item.geometry, { style: look, pointToLayer: marker, coordsToLatLng }).addTo(outlines);
    shape.on("click", () => choose(item)).bindTooltip(element("span", {}, labelOf(item) ?? item.properties.title ?? item.id), { sticky: true });
  }
  if (labels.length && drawn.size) showLegend({ classes: labels.map(name => ({ name, colour: colourOf(name) })) });
}

export function showTiles(own, other, titles) {
  const add = it => L.tileLayer(it.tiles[0], { maxNativeZoom: it.maxzoom + 1, maxZoom: 22 }).addTo(layers);
  layers.clearLayers();
  if (own) add(own);
  compared = other ? add(other) : null;
  byId("swipe").hidden = !other;
  if (other) ["left", "right"].forEach((id, n) => fill(byId(id), titles[n]));
  swipe();
}

function swipe() {
  if (!compared) return;
  const size = map.getSize();
  const [at, corner] = [(size.x * slider.value) / 1000, map.containerPointToLayerPoint([0, 0])];
  const [left, right, top, bottom] = [corner.x, corner.x + at, corner.y, corner.y + size.y];
  compared.getContainer().style.clip = `rect(${top}px, ${right}px, ${bottom}px, ${left}px)`;
  byId("swipe").style.setProperty("--at", `${at}px`);
  byId("swipe").style.setProperty("--height", `${size.y}px`);
}
slider.oninput = swipe;
map.on("move resize", swipe);
new ResizeObserver(() => map.invalidateSize()).observe(byId("map"));

export function showLegend(style) {
  const { classes, ramp, low, high, unit, title } = style ?? {};
  byId("legend").hidden = !(classes?.length || ramp);
  fill(
    byId("legend"),
    classes?.map(it => element("div", {}, swatch(it.colour), it.name)),
    ramp && [
      element("div", { class: "ramp", background: `linear-gradient(to right, ${ramp})` }),
      element("div", { class: "ends" }, [number(low), unit || title, number(high)].map(it => element("span", {}, it))),
    ],
  );
}

export function showPin(place) {
  if (place) pin.setLatLng(place).addTo(map);
  else pin.remove();
}
