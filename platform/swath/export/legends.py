"""The names and colours of classes, in the forms that QGIS reads on opening a file."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from swath.store.bands import Band, Category

STYLES = "layer_styles"
# Each column's name, with GDAL's numbers for its type and its use.
_FIELDS = ("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)
_STYLE_COLUMNS = (
    "id integer primary key autoincrement not null, f_table_catalog text, f_table_schema text, "
    "f_table_name text, f_geometry_column text, styleName text, styleQML text, styleSLD text, "
    "useAsDefault boolean, description text, owner text, ui text, update_time datetime"
)


def attribute_table(band: Band) -> str:
    """GDAL's .aux.xml, with a raster attribute table."""
    own = SubElement(root := Element("PAMDataset"), "PAMRasterBand", band="1")
    table = SubElement(own, "GDALRasterAttributeTable", tableType="thematic")
    for number, field in enumerate(_FIELDS):
        definition = SubElement(table, "FieldDefn", index=str(number))
        for tag, value in zip(("Name", "Type", "Usage"), field, strict=True):
            SubElement(definition, tag).text = str(value)
    for number, category in enumerate(band.classes):
        row = SubElement(table, "Row", index=str(number))
        for cell in (category.value, category.name, *bytes.fromhex(category.colour)):
            SubElement(row, "F").text = str(cell)
    return tostring(root, "unicode")


def add_style(
    path: Path, layer: str, column: str, classes: Sequence[Category], *, points: bool
) -> None:
    """Make a GeoPackage's layer open coloured by the codes in a column."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=column)
    categories, symbols = (SubElement(renderer, tag) for tag in ("categories", "symbols"))
    kind, drawing = ("marker", "SimpleMarker") if points else ("fill", "SimpleFill")
    for number, it in enumerate(classes):
        shown = {"value": str(it.value), "label": it.name, "symbol": str(number), "render": "true"}
        SubElement(categories, "category", shown)
        symbol = SubElement(symbols, "symbol", type=kind, name=str(number), alpha="1")
        options = SubElement(SubElement(symbol, "layer", {"class": drawing}), "Option", type="Map")
        colour = ",".join(map(str, (*bytes.fromhex(it.colour), 255)))
        for name, value in {"color": colour, "outline_style": "no"}.items():
            SubElement(options, "Option", type="QString", name=name, value=value)
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(f"create table {STYLES} ({_STYLE_COLUMNS})")
        file.execute(
            f"insert into {STYLES} values (1, '', '', ?, 'geometry', 'classes', ?, '', 1, '', '', "
            "null, null)",
            [layer, tostring(root, "unicode")],
        )
        file.execute(
            "insert into gpkg_contents (table_name, data_type, identifier) "
            "values (?1, 'attributes', ?1)",
            [STYLES],
        )
