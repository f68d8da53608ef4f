"""The command line. It has no logic of its own, and imports the rest only on use."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from swath.cli import data, models, queries, training, upkeep
from swath_catalog.errors import SwathError, explain

_NAMED_FIRST = ("export", "show", "evaluate", "parcels", "verify", "remove")  # and so have no -c


class _Commands(TyperGroup):
    """Says where an option of another command, or of `swath` itself, belongs."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:  # Typer does not export the class of an unknown option
            option, command = getattr(error, "option_name", None), ctx.invoked_subcommand
            if option in ("-w", "--workspace"):
                hint = f"It goes before the command: swath {option} WORKSPACE {command} ..."
            elif option in ("-c", "--collection") and command in _NAMED_FIRST:
                hint = f"The collection follows the command: swath {command} COLLECTION ..."
            else:
                raise
            vars(error).update(message=f"No such option: {option}. {hint}", possibilities=None)
            raise


app = typer.Typer(
    name="swath",
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"swath {version('swath')}")
        raise typer.Exit


@app.callback()
def root(
    context: typer.Context,
    workspace: Annotated[
        str | None,
        typer.Option(
            "--workspace",
            "-w",
            metavar="FOLDER|URL",
            help="The workspace. Default: SWATH_WORKSPACE, else ./workspace.",
        ),
    ] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Satellite, UAV and LiDAR files into a queryable catalog, and models over it."""
    context.obj = workspace


for _command in (
    *(data.ingest, queries.search, queries.sql, queries.show),
    *(models.terrain, models.predict, models.evaluate, models.parcels, models.zonal, data.export),
    *(queries.serve, upkeep.verify, upkeep.gc, upkeep.remove),
):
    app.command()(_command)
app.add_typer(training.train, name="train")
for _plugin in entry_points(group="swath.commands"):
    app.command(_plugin.name)(_plugin.load())


def main() -> None:
    # Importing the libraries makes many lasting objects, which the collector would look through
    # again and again, the last time as Python ends.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("RUST_LOG", "error")  # deltalake warns of races that Swath handles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    try:
        app()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SwathError, OSError, MemoryError) as error:
        sys.exit(f"Error: {explain(error)}")
