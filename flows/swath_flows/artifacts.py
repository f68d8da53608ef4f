"""What a step shows in Prefect's pages: its new items, their pictures and their scores."""

from __future__ import annotations

import base64
import io
import re

from PIL import Image
from prefect.artifacts import create_image_artifact, create_table_artifact

from swath import cells, scores
from swath.jobs import Report
from swath_catalog.places import Place

_ROWS = 100
_PICTURES = 3
_SIDE = 320  # pixels: the pictures lie in Prefect's database


def publish(title: str, report: Report, root: Place) -> None:
    title, written = _plain(title), report.without_indexed().written
    rows = [{"item": str(it.key), "outcome": f"version {it.version}"} for it in written]
    rows[:0] = [{"item": it.source, "outcome": f"failed: {it.message}"} for it in report.failed]
    if rows:
        create_table_artifact(rows[:_ROWS], description=f"{title}: {report}")
    pictured = [item for item in written if "preview" in item.assets]
    for item in pictured[-_PICTURES:]:
        with Image.open(io.BytesIO((root / item.assets["preview"]["href"]).read_bytes())) as image:
            image.thumbnail((_SIDE, _SIDE), Image.Resampling.NEAREST)
            image.save(small := io.BytesIO(), "webp", quality=70, method=0)
        url = f"data:image/webp;base64,{base64.b64encode(small.getvalue()).decode()}"
        create_image_artifact(url, description=_plain(str(item.key)))
    for item in (item for item in written if "swath:metrics" in item.properties):
        for table in (it for it in scores.tables(item.properties) if it.brief):
            shown = [dict(zip(table.columns, map(_cell, row), strict=True)) for row in table.rows]
            create_table_artifact(shown, description=_plain(f"{item.key}: {table.text}"))


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else cells.text(value)


def _plain(text: str) -> str:
    """Descriptions are Markdown."""
    return re.sub(r"[\\`*\[\]<>!#|]", r"\\\g<0>", text)
