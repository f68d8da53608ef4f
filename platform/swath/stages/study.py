"""The summary of a study: its runs' scores, McNemar's tests and plots, as one item."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from swath import options, scores
from swath.jobs import Plan
from swath.nets import estimates
from swath.stages import report, scoring
from swath.stages.crops.evaluate import discordance
from swath.stages.crops.reference import Reference
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

# The first that a run has chooses among settings.
_SHOWN = ("macro_f1", "overall_accuracy", "filled_rmse", "filled_sam")


class Run(NamedTuple):
    settings: Json  # those that the study varies
    model: Item
    evaluation: Item | None

    def scores(self, *, validation: bool = False) -> dict[str, float]:
        fields = (self.model if validation else self.evaluation or self.model).properties
        found = scores.summary(fields) if "swath:split" in fields else {}
        return {key: value for key, value in found.items() if isinstance(value, int | float)}

    def setting(self, key: str) -> Any:
        return self.model.properties["mlm:hyperparameters"].get(key)

    def line(self, axis: str) -> str:
        """Which line of a plot it belongs to."""
        losses = [self.settings["loss"]] if "loss" in self.settings and axis != "loss" else []
        return ", ".join([self.setting("arch"), *losses])


def plan(catalog: Catalog, name: str, runs: Sequence[Run]) -> Plan:
    inputs = [run.model.read_as("run") for run in runs]
    inputs += [run.evaluation.read_as("scores") for run in runs if run.evaluation]
    settings = [run.settings for run in runs]
    item = scoring.draft(f"study_{name}", [run.model for run in runs], inputs, settings)
    return scoring.unless_done(catalog, item, partial(_summarise, catalog, name, runs))


def _summarise(catalog: Catalog, name: str, runs: Sequence[Run], item: Item, folder: Path) -> None:
    of_points = runs[0].model.properties["swath:stage"] == "points"
    wanted = ("mean_iou", "overall_accuracy") if of_points else _SHOWN
    if not (shown := [key for key in wanted if any(key in run.scores() for run in runs)]):
        raise SwathError("No run could hold out data for validation. Add 'evaluate' to the study.")
    scored = ((run.evaluation or run.model).properties for run in runs if run.scores())
    item.properties.update(
        {
            "swath:study": name,
            "swath:split": ", ".join(sorted({fields["swath:split"] for fields in scored})),
            "swath:shown": shown,
            "swath:runs": [
                {"model": run.model.id, "settings": run.settings, "scores": run.scores()}
                for run in runs
            ],
            "swath:mcnemar": list(_mcnemar(catalog, runs)),
        }
    )
    for key in dict.fromkeys(key for run in runs for key in run.settings if key != "seed"):
        _draw(catalog.root, folder, item, [run for run in runs if run.scores()], key, shown)
    report.write(catalog.root, folder, item, f"Study {name}", {"Runs": len(runs)})


def _mcnemar(catalog: Catalog, runs: Sequence[Run]) -> Iterator[Json]:
    """At each fraction. The test scores play no part in choosing a run."""
    best: dict[float, dict[str, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -run.scores(validation=True).get("macro_f1", 0)):
        if run.evaluation and "swath:areas" in run.evaluation.properties:
            best[run.setting("fraction")].setdefault(run.setting("arch"), run)
    for fraction in sorted(best):
        if len(chosen := sorted(best[fraction].values(), key=lambda run: run.setting("arch"))) < 2:
            continue
        counts = discordance(
            [_reference(catalog, run.evaluation) for run in chosen if run.evaluation]
        ).tolist()
        for (a, one), (b, other) in combinations(enumerate(chosen), 2):
            statistic, p = estimates.mcnemar(counts[a][b], counts[b][a])
            yield {
                "fraction": fraction,
                "arch": one.setting("arch"),
                "other_arch": other.setting("arch"),
                "model": one.model.id,
                "other_model": other.model.id,
                "wins": counts[a][b],
                "losses": counts[b][a],
                "chi2": round(statistic, 2),
                "p": p,
            }


def _reference(catalog: Catalog, evaluation: Item) -> Reference:
    settings = dict(evaluation.properties["swath:settings"])
    output, truth = evaluation.properties["swath:output"], settings.pop("truth")
    return Reference.open(catalog, output, truth, options.Evaluate.of(**settings))


def _draw(
    root: Place, folder: Path, item: Item, runs: Sequence[Run], key: str, metrics: Sequence[str]
) -> None:
    """Each run as a dot, and a line through the means of each architecture and loss."""
    from matplotlib import ticker

    colours = {it: f"C{n}" for n, it in enumerate(dict.fromkeys(r.line(key) for r in runs))}
    if not (sized := key == "fraction"):  # or the sample's size would blur each setting's effect
        most = max(run.setting("fraction") for run in runs)
        runs = [run for run in runs if run.setting("fraction") == most and key in run.settings]
    if len({json.dumps(run.settings.get(key)) for run in runs}) < 2:
        return
    lines: dict[str, dict[Any, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        place = run.model.properties["swath:samples"] if sized else run.settings[key]
        place = place if type(place) in (int, float) else str(place)
        lines[run.line(key)][place].append(run.scores())
    axis = "training samples" if sized else key
    path, title = folder / f"by_{key}.svg", f"Scores against {axis}"
    with report.figure(item.assets, root, path, title, (10, 3.2)) as figure:
        for number, metric in enumerate(metrics, 1):
            axes = figure.add_subplot(1, len(metrics), number, xlabel=axis, ylabel=metric)
            for arch, groups in lines.items():
                places = sorted(groups, key=lambda it: 0 if isinstance(it, str) else it)
                means = [mean(found[metric] for found in groups[it]) for it in places]
                dots = [(it, found[metric]) for it in places for found in groups[it]]
                axes.plot(places, means, "o-", color=colours[arch], label=arch)
                axes.plot(*zip(*dots, strict=True), ".", color=colours[arch], alpha=0.4)
            axes.margins(x=0.1)
            if sized:
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
                axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
        axes.legend()
