"""Commands that bring files in and take them out."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from swath.cli.common import (
    Bands,
    Bbox,
    BboxCrs,
    Collection,
    Datetime,
    Filter,
    say,
    tell,
    workspace,
)


def ingest(
    context: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Files, folders, archives, globs, URLs or a STAC API."
        ),
    ],
    collection: Collection,
    kind: Annotated[
        Literal["raster", "points", "photos", "labels"] | None,
        typer.Option(help="What the files are. Only label rasters cannot be told from the file."),
    ] = None,
    datetime: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="When they were acquired, or when labels hold. For STAC, the period to take.",
        ),
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The bands to keep, or a name for each of a file's bands."
        ),
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="Physical value = stored value x scale + offset.")
    ] = None,
    offset: Annotated[float | None, typer.Option(help="See --scale.")] = None,
    assume_crs: Annotated[
        str | None,
        typer.Option(
            metavar="CRS",
            help="The CRS of files that declare none, or 'local' for unplaced clouds.",
        ),
    ] = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    crs: Annotated[
        str | None,
        typer.Option(
            "--crs", metavar="CRS", help="Reproject to this CRS, or 'utm' for the local zone."
        ),
    ] = None,
    resolution: Annotated[
        float | None,
        typer.Option(metavar="SIZE", help="Resample to this pixel size, in the units of the CRS."),
    ] = None,
    like: Annotated[
        str | None, typer.Option(metavar="COLLECTION", help="Resample onto this collection's grid.")
    ] = None,
    despeckle: Annotated[
        int | None,
        typer.Option(
            metavar="SIZE", help="Apply a Lee filter of this many pixels, such as 5, to SAR."
        ),
    ] = None,
    filter: Annotated[
        str | None,
        typer.Option(metavar="CQL2", help='Only these STAC items: "eo:cloud_cover < 20".'),
    ] = None,
    index_only: Annotated[
        bool, typer.Option("--index-only", help="Catalog STAC items, and copy no pixels.")
    ] = False,
    label_field: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column or point dimension that holds the classes."),
    ] = None,
    pdal: Annotated[
        str | None, typer.Option(metavar="PIPELINE.json", help="PDAL filters to apply to clouds.")
    ] = None,
    class_names: Annotated[
        str | None, typer.Option(metavar="1=wheat,2=maize", help="Names for the codes of labels.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="The sources are a drop folder, which may be empty.")
    ] = False,
    settle: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Leave out files changed since. With --watch: 30s."),
    ] = None,
) -> None:
    """Store imagery, point clouds, photos and labels as catalog items."""
    from swath.jobs import BatchError

    try:
        report = workspace(context).ingest(**context.params)
    except BatchError as error:
        if error.report.count:
            tell(collection, error.report)
        raise
    tell(collection, report)


def export(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="COLLECTION[/ITEM]")],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .tif, .zarr, .copc.laz, .laz, .las, .gpkg, .parquet, .stac.parquet, .csv, "
            ".html or catalog.json. Several items each get their id added to the name.",
        ),
    ],
    bands: Bands = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    filter: Filter = None,
    crs: Annotated[
        str | None, typer.Option("--crs", metavar="CRS", help="Reproject rasters to this CRS.")
    ] = None,
    resolution: Annotated[
        float | None, typer.Option(metavar="SIZE", help="Resample rasters to this pixel size.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace edited files, and those of others.")
    ] = False,
) -> None:
    """Write items as files for GIS tools, and print their paths."""
    result = workspace(context).export(**context.params)
    print(*result.paths, sep="\n")
    for note in result.notes:
        say(note)
    if result.unchanged:
        say(f"{len(result.unchanged)} of these were up to date already.")
