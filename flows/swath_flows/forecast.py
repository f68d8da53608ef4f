"""What a run would do, and why, without doing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from swath.export.files import Exported
from swath.jobs import BatchError, Report, first_few
from swath.workspace import Workspace
from swath_catalog.errors import SwathError, TransientError
from swath_catalog.item import MODELS, Item, Key
from swath_flows.pipeline import present
from swath_flows.steps import Export, Ingest, Step, Train


class Row(NamedTuple):
    step: str
    would: str
    what: str
    because: str


def of(steps: Sequence[Step], workspace: Workspace) -> list[Row]:
    """Each step is planned on the catalog as it is, and then told what earlier ones change."""
    rows: list[Row] = []
    coming: dict[str, set[str]] = {}  # collection or model -> the ids that would change
    thinned: set[str | None] = set()  # the collections of which items would be retired
    for step in steps:
        known, dry = present(workspace), replace(workspace, dry=True)
        if lacking := set(step.reads.values()) - known:
            would = "run" if lacking <= coming.keys() else "wait"
            own = [Row(step.title, would, "", f"'{min(lacking)}' does not exist yet")]
        else:
            changing = {name: coming[name] for name in step.reads.values() if name in coming}
            own = list(_rows(step, dry, changing))
            if isinstance(step, Export) and step.collection in thinned:
                # Its files, and their names, depend on which items are left.
                own = [row for row in own if row.would != "write"]
        if any(row.would == "retire" for row in own):
            thinned.add(step.writes)
        if changes := {row.what for row in own if row.would not in ("fail", "wait")}:
            coming.setdefault(step.writes or "", set()).update(changes)
        rows += own
    return rows


def _rows(step: Step, dry: Workspace, changing: dict[str, set[str]]) -> Iterator[Row]:
    def row(would: str, what: object, because: str) -> Row:
        return Row(step.title, would, str(what), because)

    try:
        result = step.run(dry)
    except BatchError as error:
        result = error.report
    except TransientError:
        raise
    except SwathError as error:
        yield (
            row("check", "", f"as things are: {error}") if changing else row("fail", "", str(error))
        )
        return
    if isinstance(result, Exported):
        yield from (row("write", path, "it is missing or outdated") for path in result.written)
        yield from (row("delete", path, result.why(path)) for path in result.removed)
        yield from (row("check", "", f"'{name}' would change") for name in changing)
        return
    yield from (row("fail", it.source, it.message) for it in result.failed)
    yield from (
        row("retire", it.id, "it is displaced, or its input is gone") for it in result.retired
    )
    collection, ingesting = (step.writes or "").partition("/")[0], isinstance(step, Ingest)
    stored = {item.id: item for item in dry.catalog.current(collection, result.due)}
    for name in result.due:
        if name not in stored:
            yield row("write", name, "its files are new" if ingesting else "it does not exist")
        elif ingesting:
            yield row("replace", name, "its files or settings changed")
        else:
            yield row("replace", name, _reason(stored[name], dry))
    if not isinstance(step, Train) or step.retrain:
        yield from (row(*it) for it in _knock_on(result, changing, dry))


def _reason(item: Item, workspace: Workspace) -> str:
    changed = []
    for collection in dict.fromkeys(it.collection for it in item.inputs):
        read = [it for it in item.inputs if it.collection == collection]
        now = workspace.catalog.current(collection, [it.id for it in read])
        marks = {(it.id, it.fingerprint) for it in now}
        changed += [f"{collection}/{it.id}" for it in read if (it.id, it.fingerprint) not in marks]
    if changed:
        return f"{first_few(changed)} changed"
    stale = workspace.catalog.get(item.key).stale
    return (
        "an input has arrived or is stale" if stale else "its settings or its set of inputs changed"
    )


def _knock_on(
    report: Report, changing: dict[str, set[str]], workspace: Workspace
) -> Iterator[tuple[str, str, str]]:
    """Outputs that read what would be replaced follow from lineage. New items need a real plan."""
    keys = {
        Key(MODELS, name.partition("/")[2]) if "/" in name else Key(name, id)
        for name, ids in changing.items()
        for id in ids
    }
    for item in report.unchanged:
        if read := [f"{it.collection}/{it.id}" for it in item.inputs if it[:2] in keys]:
            yield "replace", item.id, f"{first_few(read)} would change"
    for name, ids in changing.items():
        if "/" not in name and len(workspace.catalog.current(name, list(ids))) < len(ids):
            yield "check", "", f"'{name}' would get new items"
