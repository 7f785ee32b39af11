"""The texts that the word vectors and the distilled encoder learn from. Neither reads a label."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import srsly
from listing import up_to
from ontologies import ONTOLOGIES, paragraphs_of
from passages import Passage, read_news

_ENCYCLOPEDIA = "wikipedia/entities.tsv.gz"
_WORDS = {
    "wikipedia/paragraphs.jsonl.gz": 380_000,
    "aida/train.jsonl": 150_000,
    "domains/train/attack/train.jsonl.gz": 25_000,
    "domains/train/bitcoin-topics/en.jsonl.gz": 15_000,
    "domains/train/humboldt-de/train.jsonl.gz": 20_000,
    "domains/train/letters-fr/train.jsonl.gz": 10_000,
    "domains/train/mdn-es/train.jsonl.gz": 12_000,
    "domains/train/mdn-pt/train.jsonl.gz": 4_000,
    "domains/train/mdn-ru/train.jsonl.gz": 6_000,
}
_WORDS_AN_ONTOLOGY = 22_000


def write_unlabelled(data: Path, path: Path) -> None:
    """Each text names a table, whose descriptions the word vectors learn from too."""
    records = (
        {"text": passage.text, "spans": [], "kb": str(table.resolve())}
        for table, passages in _drawn(data, Random(0))
        for passage in passages
    )
    srsly.write_jsonl(path, records)


def _drawn(data: Path, rng: Random) -> Iterator[tuple[Path, list[Passage]]]:
    for file, n_words in _WORDS.items():
        passages = read_news(data / file)
        yield data / _ENCYCLOPEDIA, up_to(rng.sample(passages, len(passages)), n_words)
    for folder in (data / f"domains/train/craft-{name}" for name in ONTOLOGIES):
        passages = [p for p in paragraphs_of(folder / "train.jsonl.gz") if p.text.strip()]
        drawn = up_to(rng.sample(passages, len(passages)), _WORDS_AN_ONTOLOGY)
        yield folder / "entities.tsv.gz", drawn
