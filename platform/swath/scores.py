"""The scores of a model, an evaluation or a study: as JSON, and as tables to print or to show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

_OF_IMAGES = ("rmse", "rrmse", "psnr", "ssim", "r2", "sam")
_LISTS = ("areas", "dissimilarities", "runs", "mcnemar")


class Table(NamedTuple):
    title: str
    text: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    brief: bool = True  # whether a terminal shows it too
    style: str = "{:.3f}"  # of its fractions in a report


def summary(properties: Json) -> Json:
    """An item's metrics, with those of each class, band and baseline together."""
    found: Json = {"split": properties["swath:split"]}
    classes: dict[int, Json] = {}
    for row in properties.get("swath:metrics", ()):
        entry = found
        if "baseline" in row:
            entry = found.setdefault("baselines", {}).setdefault(row["baseline"], {})
        if "class" in row:
            entry = classes.setdefault(row["class"], {"class": row["class"], "name": row["name"]})
        elif "name" in row:
            entry = entry.setdefault("bands", {}).setdefault(row["name"], {})
        entry[row["metric"]] = row["value"]
    if classes:
        found |= {"classes": list(classes.values()), "confusion": properties["swath:confusion"]}
    return found | {
        key: properties[f"swath:{key}"] for key in _LISTS if f"swath:{key}" in properties
    }


def headline(properties: Json) -> str:
    found = summary(properties)
    if "classes" in found:
        text = f"overall accuracy {found['overall_accuracy']:.3f}, {_mean(found, properties)}"
    else:
        others = found.get("baselines", {}).items()
        text = f"RMSE of the filled pixels {found['filled_rmse']:.4g}"
        text += "".join(f", {name} {scores['filled_rmse']:.4g}" for name, scores in others)
    return f"{text} ({found['split']})"


def tables(properties: Json) -> Iterator[Table]:
    if "swath:split" not in properties:
        return
    found = summary(properties)
    if "classes" in found:
        yield from _of_classes(found, properties)
    if "bands" in found:
        yield _of_images(found, properties["swath:model"])
    for season in found.get("areas", ()):
        yield _of_areas(season, found["split"], properties["swath:settings"]["probability_sample"])
    if found.get("dissimilarities"):
        yield _of_profiles(found["dissimilarities"])
    if "runs" in found:
        yield from _of_study(found, properties["swath:shown"])


def _mean(found: Json, properties: Json) -> str:
    """Over the classes, as its field reports it."""
    if properties["swath:unit"] == "points":
        return f"mIoU {found['mean_iou']:.3f}"
    return f"macro F1 {found['macro_f1']:.3f}"


def _of_classes(found: Json, properties: Json) -> Iterator[Table]:
    unit = properties["swath:unit"]
    kappa = "undefined" if found["kappa"] is None else f"{found['kappa']:.3f}"
    text = (
        f"Overall accuracy {found['overall_accuracy']:.3f}, {_mean(found, properties)}, "
        f"kappa {kappa} on {found['samples']} {unit} ({found['split']})"
    )
    classes = found["classes"]
    if unit == "photos":
        text += "\nMacro precision {macro_precision:.3f}, recall {macro_recall:.3f}".format(**found)
    yield Table("Accuracy", text, list(classes[0]), [list(entry.values()) for entry in classes])
    places = [found["confusion"]["classes"].index(entry["class"]) for entry in classes]
    names, matrix = [entry["name"] for entry in classes], found["confusion"]["matrix"]
    rows = [[name, *(matrix[a][b] for b in places)] for name, a in zip(names, places, strict=True)]
    text = f"{unit.capitalize()} by their true class (rows) and their predicted class (columns)"
    yield Table("Confusion matrix", text, ["true", *names], rows, brief=len(names) <= 8)


def _of_images(found: Json, model: str) -> Table:
    lines = [
        *((name, "filled", "all", it) for name, it in found.get("baselines", {}).items()),
        (model, "filled", "all", found),
        *((model, "filled", band, it) for band, it in found["bands"].items()),
    ]
    if found["samples"] > found["filled_samples"]:
        lines.append((model, "all", "all", found))
    rows = [
        [name, pixels, band, *(it.get(f"{pixels}_{m}".removeprefix("all_")) for m in _OF_IMAGES)]
        for name, pixels, band, it in lines
    ]
    text = f"{found['filled_samples']} filled of {found['samples']} pixels ({found['split']})"
    return Table("Accuracy", text, ["method", "pixels", "band", *_OF_IMAGES], rows, style="{:.4f}")


def _of_areas(season: Json, split: str, probability_sample: bool) -> Table:
    text = (
        f"Hectares in {season['season']}, adjusted for the map's errors, with 95% intervals. "
        f"{season['accuracy']:.1%} ± {season['accuracy_margin']:.1%} of the area is mapped rightly."
    )
    if split != "test":
        text += "\nThe model learnt from some of this reference, which hides its errors."
    if not probability_sample:
        text += (
            "\nThe reference is not declared a probability sample (--probability-sample). Unless "
            "its pixels were drawn at random, the areas may be biased and the intervals too narrow."
        )
    if thin := [it["name"] for it in season["classes"] if it["mapped"] and it["samples"] < 30]:
        text += f"\nUnder 30 reference pixels, too few to rely on, are mapped as {', '.join(thin)}."
    columns = ["name", "mapped", "adjusted", "low", "high"]
    rows = [[it["name"], *(round(it[key], 2) for key in columns[1:])] for it in season["classes"]]
    return Table(f"Areas in {season['season']}", text, columns, rows, style="{:,.2f}")


def _of_profiles(found: Sequence[Json]) -> Table:
    bands = list(dict.fromkeys(row["band"] for row in found))
    pairs: dict[tuple[str, str], Json] = {}
    for row in found:
        pairs.setdefault((row["name"], row["other"]), {})[row["band"]] = row["value"]
    rows = [
        [name, "its wrongly mapped pixels" if other is None else other, *map(values.get, bands)]
        for (name, other), values in pairs.items()
    ]
    text = (
        "The dissimilarity sqrt(2 (1 - correlation)) of mean time profiles: 0 for one shape, and 2 "
        "for opposite ones. A class's wrongly mapped pixels are set against its rightly mapped."
    )
    columns = ["class", "against", *(band or "all bands" for band in bands)]
    return Table("Dissimilarity", text, columns, rows, brief=False)


def _of_study(found: Json, metrics: Sequence[str]) -> Iterator[Table]:
    keys = list(dict.fromkeys(key for run in found["runs"] for key in run["settings"]))
    rows = [
        [run["model"], *map(run["settings"].get, keys), *map(run["scores"].get, metrics)]
        for run in found["runs"]
    ]
    yield Table("Runs", f"Scores of each run ({found['split']})", ["model", *keys, *metrics], rows)
    if tests := found["mcnemar"]:
        text = (
            "McNemar's test between the architectures, each at its best settings in validation. It "
            "takes pixels as independent, so on whole fields its p-values are too small."
        )
        yield Table("McNemar's test", text, list(tests[0]), [list(it.values()) for it in tests])
