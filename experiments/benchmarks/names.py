"""How often `match` gives a labelled mention's id, or its NIL, with no text around it."""

import json
from pathlib import Path
from random import Random
from statistics import fmean

import typer
from name_baselines import labelled_names

from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.loading import load_pipeline

app = typer.Typer(add_completion=False)


@app.command()
def score(kb: Path, data: Path, model: str = "starter") -> None:
    _, linker = load_pipeline(model, kb=kb, inference=None, gpu_id=-1)
    names, gold = labelled_names(data)
    found = [result["kb_id"] for result in linker.match(names)]
    print(json.dumps({"names": len(names), "accuracy": 100 * fmean(map(str.__eq__, found, gold))}))


@app.command()
def draw(kb: Path, count: int = 100_000) -> None:
    """Print distinct names to time: aliases, misspelt ones, and halves of two joined, in turn."""
    aliases, rng = sorted({alias for alias, _ in Store.open(kb).aliases()}), Random(0)
    names: dict[str, None] = {}
    while len(names) < count:
        alias, other = (" ".join(name.split()) for name in rng.sample(aliases, 2))
        place, words, others = rng.randrange(len(alias)), alias.split(), other.split()
        joined = " ".join(words[: (len(words) + 1) // 2] + others[len(others) // 2 :])
        forms = (alias, alias[:place] + alias[place + 1 :], joined)
        if name := " ".join(forms[len(names) % 3].split()):
            names[name] = None
    print(*names, sep="\n")


if __name__ == "__main__":
    app()
