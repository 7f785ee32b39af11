"""Write the tables and the plot of docs/accuracy.md."""

from pathlib import Path
from statistics import fmean

import typer
from matplotlib.figure import Figure
from report_tables import all_tables
from results import CRITICS, Results

from spacy_he2eel.files import replace_text

_PANELS = {"value_error": "Value error (an episode's RMS)", "reward": "Mean reward of an episode"}


def main(folder: Path) -> None:
    """Reads the results in FOLDER, and writes tables.md and critics.png there."""
    results = Results(folder)
    text = "\n".join(f"## {title}\n\n{table}\n" for title, table in all_tables(results).items())
    replace_text(folder / "tables.md", text)
    print(text)
    _plot(results).savefig(folder / "critics.png", dpi=110)


def _plot(results: Results) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for critic, label in CRITICS.items():
            curve = results.curve(critic)
            axes.plot(
                [point["step"] for point in curve],
                [fmean(point[key]) for point in curve],
                "-o" if critic.endswith("with") else "--x",
                color="tab:blue" if critic.startswith("paper") else "tab:orange",
                label=label,
            )
        axes.set(title=title, xlabel="Updates of the high-level policy")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    typer.run(main)
