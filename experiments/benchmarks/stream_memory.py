"""Whether memory levels off over batches of ever new sizes, whose words are all known."""

import json
from pathlib import Path
from random import Random

import smart_open
import typer

from spacy_he2eel.benchmark.memory import private_megabytes
from spacy_he2eel.pipeline.loading import load_pipeline

REPORTS, N_WORDS, MAX_TEXT_WORDS, MAX_BATCH_TEXTS = 10, 2_000, 150, 16


def main(
    kb: Path, texts: Path, model: str = "starter", precision: str = "bf16", batches: int = 1_000
) -> None:
    nlp, linker = load_pipeline(model, kb=kb, inference=None, gpu_id=-1)
    linker.configure(precision=precision)
    lines = (json.loads(line)["text"] for line in smart_open.open(texts, encoding="utf-8"))
    words, rng = " ".join(lines).split()[:N_WORDS], Random(0)

    def text() -> str:
        start = rng.randrange(len(words))
        return " ".join(words[start : start + rng.randint(1, MAX_TEXT_WORDS)])

    for done in range(1, batches + 1):
        list(nlp.pipe([text() for _ in range(rng.randint(1, MAX_BATCH_TEXTS))]))
        if done % max(batches // REPORTS, 1) == 0:
            figures = {"batches": done, "megabytes": round(private_megabytes())}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    typer.run(main)
