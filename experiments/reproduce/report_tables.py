"""The results as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from results import CRITICS, Results
from significance import (
    Counts,
    Interval,
    paired_difference,
    paired_mean_difference,
    score_of,
)

_METHODS = {
    "checkpoint": "The checkpoint",
    "control": "Supervised, continued",
    "reward": "Reward for F1",
    "no-reward": "The same, with the reward off",
    "algorithm-1": "Algorithm 1",
}
_SETS = {"rss500": "RSS-500", "oke15": "OKE15", "oke16": "OKE16", "derczynski": "Derczynski"}
# From Table 2 of Chen et al. 2023, in the order of the sets above.
_PUBLISHED = {
    "Chen et al. 2023": (42.8, 61.9, 52.9, 55.9),
    "Zhang et al. 2022": (41.9, 61.1, 51.3, 52.9),
    "De Cao et al. 2021": (40.3, 56.1, 50.0, 54.1),
}


def all_tables(results: Results) -> dict[str, str]:
    return {
        "Inference": inference_table(results),
        "Reinforcement learning": _reinforcement(results),
        "Other domains": _out_of_domain(results),
        "The value function": _critics(results),
    }


def inference_table(results: Results) -> str:
    runs = [results.read(f"inference/{mode}") for mode in ("pipeline", "hierarchical")]
    pipeline, hierarchical = (np.array([run["counts"]]) for run in runs)
    cells = [
        f"{score_of(pipeline):.1f}",
        f"{score_of(hierarchical):.1f}",
        _shown(paired_difference(hierarchical, pipeline), 1),
        f"{runs[1]['seconds'] / runs[0]['seconds']:.2f}",
    ]
    return _table(["Pipeline", "Hierarchical", "Difference", "Time, as a multiple"], [cells])


def _reinforcement(results: Results) -> str:
    rows = []
    for method, label in _METHODS.items():
        counts, steps = results.counts(method), fmean(run["steps"] for run in results.runs(method))
        by_seed = ", ".join(f"{score_of(run[None]):.2f}" for run in counts)
        gaps = (
            _shown(paired_difference(counts, results.counts(other))) * (method != other)
            for other in ("control", "no-reward")
        )
        rows.append([label, f"{steps:.0f}", f"{score_of(counts):.2f}", by_seed, *gaps])
    header = ["Training", "Steps", "F1", "By seed", "Less supervised", "Less reward off"]
    return _table(header, rows)


def _out_of_domain(results: Results) -> str:
    sets = results.read("out-of-domain")["sets"]

    def counts(system: str) -> list[Counts]:
        return [np.array([sets[name][system]]) for name in _SETS]

    def row(label: str, figures: Sequence[float]) -> list[str]:
        return [label, *(f"{figure:.1f}" for figure in (*figures, fmean(figures)))]

    scored = {
        "Dictionary baseline, tuned on AIDA dev": counts("baseline"),
        "The same, tuned on the set itself": counts("best_baseline"),
        "he2eel": counts("model"),
    }
    rows = [
        *(row(label, list(map(score_of, by_set))) for label, by_set in scored.items()),
        *(row(f"*A different setting:* {name}", f1) for name, f1 in _PUBLISHED.items()),
    ]
    return _table(["", *_SETS.values(), "Mean"], rows)


def _critics(results: Results) -> str:
    last = {critic: results.curve(critic)[-1] for critic in CRITICS}
    rows = []
    for critic, label in CRITICS.items():
        rows.append([label])
        for key in ("value_error", "reward"):
            gap = paired_mean_difference(last[critic][key], last["paper-with"][key])
            rows[-1] += [f"{fmean(last[critic][key]):.2f}", _shown(gap) * (critic != "paper-with")]
    header = ["At the last step", "Value error", "Less the first row", "Reward"]
    return _table([*header, "Less the first row"], rows)


def _shown(interval: Interval, digits: int = 2) -> str:
    difference, low, high = (f"{figure:+z.{digits}f}".replace("-", "−") for figure in interval)
    return f"{difference} ({low} to {high})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
