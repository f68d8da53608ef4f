"""Commands that look after a workspace."""

from __future__ import annotations

from typing import Annotated

import typer

from swath.cli import output
from swath.cli.common import say, tell, workspace
from swath_catalog.errors import SwathError


def verify(
    context: typer.Context,
    collection: Annotated[str | None, typer.Argument(metavar="[COLLECTION]")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Compare sizes only, and read no data.")
    ] = False,
) -> None:
    """Check that the files of current items are all there and undamaged."""
    found = workspace(context).verify(collection, quick=quick)
    rows = [(it.problem, str(it.item), it.path) for it in found.faults]
    if rows := rows + [("stray", "", path) for path in found.stray]:
        output.print_rows(["problem", "item", "path"], rows)
    if found.stray:
        say("No item refers to what is stray. `swath gc` deletes what dead steps have left.")
    if bad := {fault.item for fault in found.faults}:
        raise SwathError(
            f"Missing or damaged files in {len(bad)} of {found.items} items. Restore them from a "
            "backup, or `swath remove` those items and run their steps again."
        )
    say(f"Sound: {found.items} items, {found.files} files")


def gc(
    context: typer.Context,
    keep: Annotated[
        str, typer.Option(metavar="TIME", help="How long superseded data stays: 30d, 12h, 0.")
    ] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> None:
    """Delete superseded and orphaned data, and compact the catalog."""
    from rich.filesize import decimal

    found = workspace(context).gc(keep=keep, dry_run=dry_run)
    if rows := [(it.reason, decimal(it.size), it.path) for it in found.removed]:
        output.print_rows(["reason", "size", "path"], rows)
    say(
        f"{'Would free' if dry_run else 'Freed'} {decimal(found.size)}"
        if rows
        else "Nothing to delete"
    )


def remove(
    context: typer.Context, name: Annotated[str, typer.Argument(metavar="COLLECTION[/ITEM]")]
) -> None:
    """Retire items. Their files stay until `swath gc` takes them."""
    tell(name, workspace(context).remove(name))
