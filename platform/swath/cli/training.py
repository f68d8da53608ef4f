"""`swath train`, with a command for each stage."""

from __future__ import annotations

from typing import Annotated

import typer

from swath.cli.common import (
    Bbox,
    BboxCrs,
    Classes,
    Collection,
    Datetime,
    Ignore,
    Sar,
    print_report,
    tell,
    workspace,
)

Model = Annotated[str, typer.Option(metavar="MODEL", help="What to call the model.")]
Bands = Annotated[str | None, typer.Option(metavar="A,B", help="Default: all but masks.")]
Epochs = Annotated[int | None, typer.Option(help="Default: 30.")]
Fraction = Annotated[
    float | None, typer.Option(help="The share of the samples to learn from. Default: 1.")
]
Seed = Annotated[int | None, typer.Option(help="Default: 0.")]
Start = Annotated[str | None, typer.Option("--from", metavar="MODEL", help="A model to fine-tune.")]

train = typer.Typer(help="Train a model.", no_args_is_help=True, rich_markup_mode=None)


@train.command()
def crops(
    context: typer.Context,
    collection: Collection,
    labels: Annotated[str, typer.Option(metavar="NAME", help="The collection of labels.")],
    name: Model,
    sar: Sar = None,
    arch: Annotated[
        str | None, typer.Option(metavar="A", help="attention (default), cnn2d, cnn3d or svm.")
    ] = None,
    from_model: Start = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    bands: Bands = None,
    ignore: Ignore = None,
    season_start: Annotated[
        str | None, typer.Option(metavar="MM-DD", help="The day that each season begins.")
    ] = None,
    season_days: Annotated[int | None, typer.Option(help="Its length. Default: a year.")] = None,
    patch: Annotated[
        int | None, typer.Option(help="Patch side in pixels. Default: 3, or 5 for a CNN.")
    ] = None,
    kernel: Annotated[int | None, typer.Option(help="Kernel side. Default: 3.")] = None,
    filters: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="In the early and late layers. Default: 32,64."),
    ] = None,
    depth: Annotated[int | None, typer.Option(help="Convolution layers. Default: 5.")] = None,
    optimiser: Annotated[str | None, typer.Option(help="adamw (default) or sgd.")] = None,
    balance: Annotated[
        float | None,
        typer.Option(help="From classes in proportion, 0, to equal weight, 1. Default: 0.25."),
    ] = None,
    augment: Annotated[bool, typer.Option(help="Vary the patches in training.")] = True,
    epochs: Epochs = None,
    fraction: Fraction = None,
    seed: Seed = None,
) -> None:
    """Learn crop or land-cover classes from a time stack and labels."""
    _train("crops", context)


@train.command()
def restore(
    context: typer.Context,
    collection: Collection,
    name: Model,
    sar: Sar = None,
    arch: Annotated[
        str | None, typer.Option(metavar="A", help="fusion (default), pix2pix, cyclegan or mtcgan.")
    ] = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    bands: Bands = None,
    sar_bands: Annotated[
        str | None, typer.Option(metavar="A,B", help="The polarisations. Default: all.")
    ] = None,
    sar_days: Annotated[
        int | None, typer.Option(help="The most days between a scene and its SAR. Default: 4.")
    ] = None,
    days: Annotated[
        int | None, typer.Option(help="How far each way references are sought. Default: 90.")
    ] = None,
    dilate: Annotated[
        int | None, typer.Option(help="Pixels by which clouds are widened. Default: 3.")
    ] = None,
    assume_clear: Annotated[
        bool, typer.Option("--assume-clear", help="Scenes with no cloud mask have no cloud.")
    ] = False,
    patch: Annotated[
        int | None, typer.Option(help="Patch side in pixels. Default: 48, or 256 for a GAN.")
    ] = None,
    filters: Annotated[
        int | None, typer.Option(help="The network's width. Default: 32, or 64 for a GAN.")
    ] = None,
    epochs: Epochs = None,
    fraction: Fraction = None,
    seed: Seed = None,
) -> None:
    """Learn to fill clouds from SAR and other dates. It needs no labels."""
    _train("restore", context)


@train.command()
def points(
    context: typer.Context,
    collection: Collection,
    name: Model,
    classes: Classes = None,
    arch: Annotated[
        str | None, typer.Option(metavar="A", help="compact (default), or standard for a GPU.")
    ] = None,
    from_model: Start = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    ignore: Ignore = None,
    loss: Annotated[
        str | None,
        typer.Option(metavar="L", help="ce (default), ce-weighted, focal or focal-weighted."),
    ] = None,
    gamma: Annotated[float | None, typer.Option(help="Of the focal loss. Default: 2.")] = None,
    smoothing: Annotated[float | None, typer.Option(help="Of the labels. Default: 0.03.")] = None,
    sampling: Annotated[
        str | None, typer.Option(help="blocks (default), or scenes: 4,096 random points a cloud.")
    ] = None,
    voxel: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="Default: 0.5, or 0.1 for standard."),
    ] = None,
    block: Annotated[
        int | None, typer.Option(metavar="METRES", help="The side that is classed at a time.")
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Of returns, intensity, colour; or none. Default: all that suit."
        ),
    ] = None,
    augment: Annotated[bool, typer.Option(help="Vary the samples in training.")] = True,
    epochs: Epochs = None,
    fraction: Fraction = None,
    seed: Seed = None,
) -> None:
    """Learn the classes of labelled point clouds."""
    _train("points", context)


@train.command()
def leaves(
    context: typer.Context,
    collection: Collection,
    name: Model,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="A", help="A timm network, such as inception_v3. Default: MobileNetV3."
        ),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="W", help="pretrained (default), random, or a folder of weights."),
    ] = None,
    from_model: Start = None,
    augmentation: Annotated[
        str | None,
        typer.Option(metavar="A", help="field (default), basic, autoaugment or filtered."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The side in pixels. Default: the network's own.")
    ] = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    epochs: Annotated[int | None, typer.Option(help="Default: 20.")] = None,
    fraction: Fraction = None,
    seed: Seed = None,
) -> None:
    """Learn the classes of labelled photos."""
    _train("leaves", context)


def _train(stage: str, context: typer.Context) -> None:
    opened = workspace(context)
    report = opened.train(stage, **context.params)
    tell(f"model {context.params['name']}", report)
    print_report(opened.root, report.items[0])
