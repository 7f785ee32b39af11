"""Pad a KB with invented entities to a given size, and index it.

Their names and descriptions are drawn from the words of the real ones, so they share words, and
some whole aliases, with real mentions.
"""

import json
import resource
from itertools import islice
from pathlib import Path
from random import Random

import typer
from spacy.vocab import Vocab
from tqdm import trange

from spacy_he2eel.cli.kb import index
from spacy_he2eel.kb import DiskKB

_SAMPLE = 200_000


def main(kb: Path, out: Path, size: int, model: str = "starter") -> None:
    if not out.exists():
        grown = DiskKB(Vocab()).from_disk(kb)
        rng, step = Random(0), max(len(grown) // _SAMPLE, 1)
        names = [name for _, name in islice(grown.store.names(), 0, None, step)]
        words = [word for name in names for word in name.split() if word.isalpha()]
        with grown.store.edit() as writer:
            for number in trange(size - len(grown), mininterval=30):
                parts = rng.choices(words, k=rng.choice((2, 2, 3, 3, 4)))
                id = f"~{number:08}"
                description = " ".join(rng.choices(words, k=8)) if number % 3 == 0 else None
                writer.put_entity(id, name=" ".join(parts), description=description)
                if len(parts) > 2:
                    writer.add_alias(" ".join(parts[-2:]), id, rng.randint(1, 3))
                elif number % 10 == 0:  # As a surname is: most real mentions have one word.
                    writer.add_alias(parts[-1], id, 1)
        grown.to_disk(out)
        del grown
        _report("built")
    index(out, model)
    _report("indexed")


def _report(step: str) -> None:
    """This process's figures so far. With OMP_NUM_THREADS=1 it starts no other."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    seconds, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    print(json.dumps({"step": step, "cpu_seconds": round(seconds), "peak_mb": round(megabytes)}))


if __name__ == "__main__":
    typer.run(main)
