"""The settings of each step, checked the same way for Python, the command line and pipelines."""

from __future__ import annotations

import re
from datetime import date, timedelta
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from swath_catalog.errors import SwathError
from swath_catalog.geometry import parse_box
from swath_catalog.item import check_name
from swath_catalog.times import Period

if TYPE_CHECKING:
    from swath.store.footprint import Region


def as_value_error(check: Any) -> AfterValidator:
    """Report a SwathError from `check` under the key that it concerns."""

    def validate(value: Any) -> Any:
        try:
            check(value)
        except SwathError as error:
            raise ValueError(str(error)) from None
        return value

    return AfterValidator(validate)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int) else value


def _split_or_none(value: Any) -> Any:
    return () if str(value).lower() == "none" else _split(value)


def _british(value: Any) -> Any:
    return "colour" if value in ("color", "rgb") else value


def _pairs(value: Any) -> Any:
    if isinstance(value, str):
        return dict(map(str.strip, part.partition("=")[::2]) for part in value.split(","))  # type: ignore[misc]
    return value


def _period_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return "/".join(str(end or "..") for end in value)
    return str(value) if isinstance(value, date | int) else value


def _crs(value: str) -> None:
    from swath.store.grids import canonical_crs

    canonical_crs(value)


def _cql(value: str) -> None:
    from swath_catalog import cql

    cql.Filter(value)


def _crs_or(word: str) -> AfterValidator:
    check = as_value_error(_crs).func
    return AfterValidator(lambda value: word if value.lower() == word else check(value))  # type: ignore[call-arg]


def _month_day(value: str) -> str:
    try:
        return date.fromisoformat(f"2001-{value}").isoformat()[5:]
    except ValueError:
        raise ValueError(f"'{value}' is not a day of every year. Write it as MM-DD.") from None


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError(f"{value} is even, and a patch needs a centre pixel. Use an odd size.")
    return value


def _duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", text := str(value).strip().lower())
    units = (it for it in _UNITS if found and it.startswith(found[2]))
    if found and (unit := next(units, None)) and float(found[1]) * _UNITS[unit] < 1e10:
        return timedelta(seconds=float(found[1]) * _UNITS[unit])
    if text == "0":
        return timedelta(0)
    raise ValueError(f"'{value}' is not a length of time. Write it as 30s, 10m, 6h or 7d.")


_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "days": 86_400}
_UNITS["weeks"] = 7 * _UNITS["days"]

Duration = Annotated[timedelta, BeforeValidator(_duration), Field(ge=timedelta(0))]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Listed = BeforeValidator(_split)
Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Listed]
Codes = Annotated[tuple[int, ...], Listed]
When = Annotated[str, BeforeValidator(_period_text), as_value_error(Period.parse)]
Name = Annotated[str, as_value_error(check_name)]
ModelName = Annotated[str, as_value_error(partial(check_name, what="model"))]
Start = Annotated[ModelName | None, Field(validation_alias=AliasChoices("from_model", "from"))]
File = Annotated[str, BeforeValidator(str)]
Filter = Annotated[str, as_value_error(_cql)]
LocalCrs = Annotated[str, BeforeValidator(str), _crs_or("local")]
Size = Annotated[FiniteFloat, Field(gt=0)]
Days = Annotated[int, Field(ge=1, le=366)]
Odd = Annotated[int, Field(ge=1, le=63), AfterValidator(_odd)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Check keyword arguments, where None stands for the default."""
        try:
            return cls(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            lines = (f"{key[0]}: {why}" if key else why for key, why in cls.explain(error))
            raise SwathError("\n".join(lines)) from None

    def refuse(self, reason: str, *keys: str) -> None:
        """If any of these settings is given, which `reason` leaves no use for."""
        for key in (key for key in keys if getattr(self, key)):
            raise SwathError(f"{reason}, and takes no --{key.replace('_', '-')}.")

    @classmethod
    def explain(cls, error: ValidationError) -> list[tuple[tuple[str | int, ...], str]]:
        """Each mistake, with the path to its key."""
        lines = []
        for mistake in error.errors():
            key = ".".join(map(str, mistake["loc"]))
            message = mistake["msg"].removeprefix("Value error, ")
            if mistake["type"] == "extra_forbidden":
                close = get_close_matches(key, cls.model_fields, n=1)
                known = (
                    f"Did you mean '{close[0]}'?"
                    if close
                    else f"Use {', '.join(cls.model_fields)}."
                )
                message = f"No such key. {known}"
            elif mistake["type"] == "missing":
                message = "This key is required." if "." not in key else "It needs more values."
            elif mistake["type"] != "value_error":
                message = f"{message}, not {mistake['input']!r}."
            lines.append((mistake["loc"], message))
        return lines


class Arriving(Options):
    """How ingest treats a folder that others write to."""

    watch: bool = False  # whether it may be empty
    settle: Duration | None = None  # how long a file must have been left alone

    @property
    def seconds(self) -> float:
        return 30.0 * self.watch if self.settle is None else self.settle.total_seconds()


class Collect(Options):
    keep: Duration


class Selection(Options):
    """Where and when."""

    bbox_crs: LocalCrs | None = None
    bbox: Annotated[tuple[float, ...], Listed] | None = None
    datetime: When | None = None

    @field_validator("bbox")
    @classmethod
    def _box(cls, box: tuple[float, ...] | None, info: ValidationInfo) -> Any:
        try:
            return (
                None
                if box is None
                else parse_box(box, lonlat=info.data.get("bbox_crs", "") is None)
            )
        except SwathError as error:
            raise ValueError(str(error)) from None

    @property
    def region(self) -> Region | None:
        from swath.store.footprint import Region

        return Region.parse(self.bbox, self.bbox_crs)

    @property
    def period(self) -> Period:
        return Period.parse(self.datetime)

    def where_and_when(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Selection.model_fields))


class Ingest(Selection):
    kind: Annotated[Literal["raster", "points", "photos", "labels"], AnyCase] | None = None
    bands: Names | None = None
    scale: FiniteFloat | None = None
    offset: FiniteFloat | None = None
    assume_crs: LocalCrs | None = None
    crs: Annotated[str, BeforeValidator(str), _crs_or("utm")] | None = None
    resolution: Size | None = None
    like: Name | None = None
    despeckle: Annotated[Odd, Field(ge=3)] | None = None
    filter: Filter | None = None
    index_only: bool = False
    label_field: Annotated[str, Field(min_length=1)] | None = None
    pdal: File | None = None
    class_names: Annotated[
        dict[NonNegativeInt, Annotated[str, Field(min_length=1)]], BeforeValidator(_pairs)
    ] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.like and (self.crs or self.resolution):
            raise ValueError("like: It sets the CRS and the resolution. Leave those two out.")
        if self.kind == "labels" and (self.scale is not None or self.offset is not None):
            raise ValueError("scale: Labels are codes, and take no scale or offset.")
        if self.scale == 0:
            raise ValueError("scale: A scale of 0 would turn every value into the offset.")
        return self


class Terrain(Selection):
    resolution: Size = 1.0  # metres
    ground: Codes = ()
    ignore: Codes = ()


class Train(Selection):
    epochs: PositiveInt = 30
    fraction: Annotated[float, Field(gt=0, le=1)] = 1  # of the samples
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


_CNN = {"patch": 5, "kernel": 3, "filters": [32, 64], "depth": 5}
# The settings that shape each crop classifier, with their defaults.
SHAPES: dict[str, dict[str, Any]] = {
    "attention": {"patch": 3, "filters": [32, 64]},
    "cnn2d": _CNN,
    "cnn3d": _CNN,
    "svm": {},
}


class TrainCrops(Train):
    bands: Names | None = None
    labels: Name
    sar: Name | None = None
    arch: Annotated[Literal["attention", "cnn2d", "cnn3d", "svm"], AnyCase] | None = None
    from_model: Start = None
    ignore: Codes = ()
    season_start: Annotated[str, AfterValidator(_month_day)] | None = None
    season_days: Days | None = None
    patch: Odd | None = None
    kernel: Odd | None = None
    filters: Annotated[tuple[PositiveInt, PositiveInt], Listed] | None = None
    depth: Annotated[int, Field(ge=1, le=50)] | None = None
    optimiser: Annotated[Literal["adamw", "sgd"], AnyCase] = "adamw"
    balance: Annotated[float, Field(ge=0, le=1)] = 0.25
    augment: bool = True

    @property
    def given_shape(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"arch", *_CNN}, exclude_none=True)

    @property
    def shape(self) -> dict[str, Any]:
        arch = self.arch or "attention"
        return {"arch": arch} | SHAPES[arch] | self.given_shape

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.season_days and not self.season_start:
            raise ValueError("season_days: A length needs a start. Set season_start too.")
        if self.from_model:
            return self
        arch, patch, kernel, depth = map(self.shape.get, ("arch", "patch", "kernel", "depth"))
        if unused := self.shape.keys() - {"arch", *SHAPES[str(arch)]}:
            raise ValueError(
                f"{min(unused)}: {arch} has no such setting. It is for cnn2d or cnn3d."
            )
        if patch and kernel and depth and (kernel - 1) * depth < patch - 1:
            raise ValueError(
                f"patch: {depth} layers with a kernel of {kernel} cannot see a patch of {patch}. "
                "Raise depth or kernel."
            )
        return self


class TrainRestore(Train):
    bands: Names | None = None
    arch: Annotated[Literal["fusion", "pix2pix", "cyclegan", "mtcgan"], AnyCase] = "fusion"
    sar: Name | None = None
    sar_bands: Annotated[Names, AnyCase] | None = None
    sar_days: Annotated[int, Field(ge=0, le=60)] = 4
    days: Days = 90
    dilate: Annotated[int, Field(ge=0, le=50)] = 3
    assume_clear: bool = False
    patch: Annotated[int, Field(ge=16, le=512)] | None = None
    filters: Annotated[int, Field(ge=1, le=256)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.sar and (self.arch != "fusion" or self.sar_bands):
            needy = "sar_bands" if self.sar_bands else self.arch
            raise ValueError(f"sar: {needy} needs SAR. Name its collection.")
        return self


READY_SCHEMES, READY_WEIGHTS = ("asprs", "rural"), ("pretrained", "random")
_Trait = Annotated[Literal["returns", "intensity", "colour"], BeforeValidator(_british), AnyCase]


class TrainPoints(Train):
    classes: File | None = None
    ignore: Codes = ()
    arch: Annotated[Literal["compact", "standard"], AnyCase] | None = None
    from_model: Start = None
    loss: Annotated[Literal["ce", "ce-weighted", "focal", "focal-weighted"], AnyCase] = "ce"
    gamma: Annotated[float, Field(ge=0, le=10)] | None = None
    smoothing: Annotated[float, Field(ge=0, le=0.5)] = 0.03
    sampling: Annotated[Literal["blocks", "scenes"], AnyCase] | None = None
    voxel: Annotated[float, Field(ge=0.02, le=10)] | None = None  # metres
    block: Annotated[int, Field(ge=8, le=512)] | None = None  # metres
    inputs: Annotated[tuple[_Trait, ...], BeforeValidator(_split_or_none)] | None = None
    augment: bool = True

    @property
    def focus(self) -> float:
        """The gamma in use. Cross-entropy is the focal loss with one of 0."""
        return (2.0 if self.gamma is None else self.gamma) * self.loss.startswith("focal")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.gamma and not self.loss.startswith("focal"):
            raise ValueError("gamma: It is a setting of the losses focal and focal-weighted.")
        unused = [key for key in ("voxel", "block", "inputs") if getattr(self, key) is not None]
        if self.sampling == "scenes" and unused:
            raise ValueError(f"{unused[0]}: Sampling by scenes has no such setting.")
        return self


class TrainLeaves(Train):
    arch: Annotated[str, Field(pattern=r"^\w+(\.[\w-]+)?$"), AnyCase] | None = None
    weights: File = "pretrained"
    from_model: Start = None
    augmentation: Annotated[Literal["field", "basic", "autoaugment", "filtered"], AnyCase] = "field"
    size: Annotated[int, Field(ge=32, le=1024)] | None = None  # pixels
    epochs: PositiveInt = 20


TRAIN: dict[str, type[Train]] = {
    "crops": TrainCrops,
    "restore": TrainRestore,
    "points": TrainPoints,
    "leaves": TrainLeaves,
}


class Predict(Selection):
    sar: Name | None = None
    # For restoration.
    days: Days | None = None
    trust_mask: bool = False


class Evaluate(Selection):
    ignore: Codes = ()
    probability_sample: bool = False  # for maps
    classes: File | None = None  # for clouds


class Patches(Selection):
    filter: Annotated[str, as_value_error(_cql)] | None = None
    bands: Names | None = None
    labels: Name | None = None
    size: PositiveInt = 256
    count: PositiveInt = 1000  # in a pass
    batch: PositiveInt = 16
    series: bool = False
    seed: Annotated[int, Field(ge=0)] = 0


class Zonal(Selection):
    bands: Names | None = None


class Export(Selection):
    filter: Filter | None = None
    bands: Names | None = None
    crs: Annotated[str, BeforeValidator(str), as_value_error(_crs)] | None = None
    resolution: Size | None = None
    overwrite: bool = False
