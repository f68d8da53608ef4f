"""The scores of a model or an evaluation, as JSON and as tables."""

from __future__ import annotations

from swath.cli.output import Json, print_rows

_OF_IMAGES = ("rmse", "rrmse", "psnr", "ssim", "r2", "sam")


def summary(properties: Json) -> Json:
    """An item's metrics, with those of each class, band and baseline together."""
    found: Json = {"split": properties["swath:split"]}
    classes: dict[int, Json] = {}
    for row in properties["swath:metrics"]:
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
    return found


def headline(properties: Json) -> str:
    found = summary(properties)
    if "classes" in found:
        text = f"overall accuracy {found['overall_accuracy']:.3f}, macro F1 {found['macro_f1']:.3f}"
    else:
        others = found.get("baselines", {}).items()
        text = f"RMSE of the filled pixels {found['filled_rmse']:.4g}"
        text += "".join(f", {name} {scores['filled_rmse']:.4g}" for name, scores in others)
    return f"{text} ({found['split']})"


def print_scores(properties: Json) -> None:
    if "swath:metrics" not in properties:
        return
    found = summary(properties)
    if "classes" in found:
        print(
            f"Overall accuracy {found['overall_accuracy']:.3f}, macro F1 {found['macro_f1']:.3f}, "
            f"kappa {found['kappa']:.3f} on {found['samples']} pixels ({found['split']})"
        )
        print_rows(list(found["classes"][0]), [list(entry.values()) for entry in found["classes"]])
        return
    print(f"{found['filled_samples']} filled of {found['samples']} pixels ({found['split']})")
    model = properties["swath:model"]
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
    print_rows(["method", "pixels", "band", *_OF_IMAGES], rows)
