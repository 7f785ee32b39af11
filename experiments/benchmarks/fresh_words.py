"""Whether memory levels off over many texts whose words never repeat."""

import json
import string
from pathlib import Path
from random import Random

import typer

from spacy_he2eel.benchmark.memory import private_megabytes
from spacy_he2eel.pipeline.loading import load_pipeline

BATCH_TEXTS, REPORTS = 500, 10


def main(model: str, kb: Path | None = None, texts: int = 50_000, precision: str = "auto") -> None:
    nlp, linker = load_pipeline(model, kb=kb, inference=None, gpu_id=-1)
    linker.configure(precision=precision)
    rng = Random(0)

    def word() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=7))

    for done in range(BATCH_TEXTS, texts + 1, BATCH_TEXTS):
        batch = [f"Norvik Bank met {word().title()} {word()} {word()}." for _ in range(BATCH_TEXTS)]
        with nlp.memory_zone():
            mentions = sum(len(doc.ents) for doc in nlp.pipe(batch))
        if done % (texts // REPORTS) < BATCH_TEXTS:
            figures = {"texts": done, "mentions": mentions, "megabytes": round(private_megabytes())}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    typer.run(main)
