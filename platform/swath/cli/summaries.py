"""What `swath show` prints of STAC documents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from urllib.parse import unquote

from swath.cli import output
from swath.cli.output import Json


def print_collections(collections: Sequence[Json]) -> None:
    rows = [
        (c["id"], c["description"], *(end[:10] for end in _interval(c)), ", ".join(_bands(c)))
        for c in collections
    ]
    output.print_rows(["collection", "holds", "from", "to", "bands"], rows)


def print_collection(collection: Json) -> None:
    _print_fields(
        collection=collection["id"],
        holds=collection["description"],
        time=" to ".join(_interval(collection)),
        bbox=_box(collection["extent"]["spatial"]["bbox"][0]),
        crs=", ".join(collection["summaries"].get("proj:code", ())),
        bands=", ".join(_bands(collection)),
    )
    print()


def print_item(item: Json) -> None:
    fields = item["properties"]
    shape, end = fields.get("proj:shape"), fields.get("end_datetime")
    origin = fields.get("swath:dated_by")
    _print_fields(
        item=f"{item['collection']}/{item['id']}",
        title=fields.get("title"),
        kind=fields["swath:kind"],
        version=f"{fields['swath:version']}, {fields['updated'][:19]}Z",
        stale="yes: its inputs have changed" if fields["swath:stale"] else None,
        time=fields["datetime"]
        + (f" to {end}" if end else "")
        + (f" (from the {origin})" if origin else ""),
        clock="the camera's, in an unknown zone"
        if fields.get("swath:clock") == "zoneless"
        else None,
        holds=fields.get("swath:validity"),
        platform=fields.get("platform") or fields.get("swath:camera"),
        bbox=_box(item["bbox"]) if "bbox" in item else "none: it has no place on Earth",
        crs=fields.get("proj:code")
        or next(iter(str(fields.get("proj:wkt2")).split('"')[1:]), None),
        size=f"{shape[1]} x {shape[0]} pixels" if shape else None,
        label=fields.get("swath:label"),
        subset=fields.get("swath:subset"),
        confidence=fields.get("swath:confidence"),
        reason=fields.get("swath:reason"),
        channels=", ".join(fields.get("swath:channels", ())),
        points=fields.get("pc:count"),
        units=", heights in ".join(
            fields[k] for k in ("swath:horizontal_unit", "swath:vertical_unit") if k in fields
        ),
        cloud=f"{fields['eo:cloud_cover']:.1f}%" if "eo:cloud_cover" in fields else None,
        filled=_filled(fields) if "swath:filled" in fields else None,
        network=fields.get("mlm:architecture"),
        sources=", ".join(source["name"] for source in fields.get("swath:sources", ())),
        inputs=_inputs(item["links"]),
    )
    _print_fields(**{key: asset["href"] for key, asset in item["assets"].items()})
    if bands := [
        b
        for a in item["assets"].values()
        if "data" in a.get("roles", ())
        for b in a.get("bands", ())
    ]:
        print()
        output.print_rows(
            ["band", "type", "role", "units", "scale", "offset", "nodata", "min", "max", "valid %"],
            map(_band_row, bands),
        )
    if stats := fields.get("swath:class_stats"):
        print()
        output.print_rows(list(stats[0]), [list(row.values()) for row in stats])
    if "swath:split" in fields:
        print()
        output.print_scores(fields)


def _filled(fields: Json) -> str:
    lacking = "".join(f"; no {what}" for what in fields["swath:lacking"])
    missed = f", of which the mask missed {m:.1f}" if (m := fields["swath:missed"]) else ""
    return f"{fields['swath:filled']:.1f}%{missed}{lacking}"


def _band_row(band: Json) -> list[object]:
    described = map(band.get, ("name", "data_type", "swath:role"))
    factors = (f"{band[k]:.6g}" if k in band else None for k in ("raster:scale", "raster:offset"))
    measured = map(band.get("statistics", {}).get, ("minimum", "maximum", "valid_percent"))
    units = band.get("swath:units", band.get("unit"))
    return [*described, units, *factors, band.get("nodata"), *measured]


def _inputs(links: Sequence[Json]) -> str:
    """Each input by name, or their number where a collection gave many."""
    read = [
        (link["swath:role"], *map(unquote, link["href"].split("/")[1::2]))
        for link in links
        if link["rel"] == "derived_from"
    ]
    counts = Counter((role, collection) for role, collection, _ in read)
    return ", ".join(
        dict.fromkeys(
            f"{n} items of {collection} ({role})"
            if (n := counts[role, collection]) > 3
            else f"{collection}/{name} ({role})"
            for role, collection, name in read
        )
    )


def _print_fields(**fields: object) -> None:
    for name, value in fields.items():
        if value:
            print(f"{name:<10} {value}")


def _interval(collection: Json) -> list[str]:
    return collection["extent"]["temporal"]["interval"][0]


def _bands(collection: Json) -> list[str]:
    return [band["name"] for band in collection["summaries"].get("bands", ())]


def _box(box: Sequence[float]) -> str:
    return ",".join(f"{edge:.6f}" for edge in box)
