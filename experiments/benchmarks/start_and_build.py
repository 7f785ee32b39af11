"""How long a new process takes to start with a table, and to build and index one.

Every run has a cache folder of its own. `--earlier` is a checkout to compare with.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import typer

from spacy_he2eel.formats.tables.entities import read_entity_table

_HERE = Path(__file__).resolve().parents[2]
_IMPORTS = "import spacy, torch; from transformers import BertModel"
_LINK = """
import sys, spacy
nlp = spacy.blank("en")
nlp.add_pipe("he2eel", config={"kb": sys.argv[1]})
nlp("The University of Oslo opened an office in Paris, near Lake Victoria Road.")
"""

app = typer.Typer(add_completion=False)


@app.command()
def start(table: Path, runs: int = 5) -> None:
    """From a new process to its first linked Doc, beside the table's first 16 rows."""
    with tempfile.TemporaryDirectory() as name:
        with (small := Path(name) / "small.csv").open("w", encoding="utf-8", newline="") as file:
            rows = ((row.id, row.name) for row in islice(read_entity_table(table), 16))
            csv.writer(file).writerows([("id", "name"), *rows])
        # In turns, so that a change in the machine's speed meets both.
        first, *later = (
            [_seconds(_HERE, name, "-c", _LINK, kb) for kb in (table.resolve(), small)]
            for _ in range(1 + runs)
        )
    whole, few = map(median, zip(*later, strict=True))
    _print({"first": first[0], "later": whole, "later_16_rows": few, "ratio": whole / few})


@app.command()
def link(runs: int = 5) -> None:
    """`he2eel link` of one sentence, beside importing spaCy, torch and the encoder's class."""
    commands = [("-m", "spacy_he2eel", "link", "text.txt"), ("-c", _IMPORTS)]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "text.txt").write_text("Apple opened a shop in Paris.", encoding="utf-8")
        _, *later = ([_seconds(_HERE, name, *own) for own in commands] for _ in range(1 + runs))
    linking, importing = map(median, zip(*later, strict=True))
    _print({"link": linking, "imports": importing, "ratio": linking / importing})


@app.command()
def build(table: Path, earlier: Path | None = None) -> None:
    """By the two commands, and by a first start with the table as `kb`. Imports count."""
    figures = _build(_HERE, table.resolve())
    if earlier:
        before = _build(earlier.resolve(), table.resolve())
        figures |= {f"earlier_{key}": seconds for key, seconds in before.items()}
        figures |= {f"speedup_{key}": before[key] / figures[key] for key in ("commands", "first")}
    _print(figures)


def _build(checkout: Path, table: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        kb = ("-m", "spacy_he2eel", "kb")
        built = _seconds(checkout, name, *kb, "build", "kb", "--entities", table)
        indexed = _seconds(checkout, name, *kb, "index", "kb")
        first = _seconds(checkout, name, "-c", _LINK, table)
    return {"kb_build": built, "kb_index": indexed, "commands": built + indexed, "first": first}


def _seconds(checkout: Path, folder: str, *arguments: object) -> float:
    variables = {"PYTHONPATH": str(checkout), "HE2EEL_CACHE_DIR": f"{folder}/cache"}
    command, began = [sys.executable, *map(str, arguments)], time.perf_counter()
    ran = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    if ran.returncode:
        sys.exit(ran.stderr.decode())
    return time.perf_counter() - began


def _print(figures: dict[str, float]) -> None:
    print(json.dumps({key: round(value, 2) for key, value in figures.items()}, indent=2))


if __name__ == "__main__":
    app()
