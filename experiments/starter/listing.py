"""A table as a user's register has it, and the passages that are read with it."""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from passages import Passage

from spacy_he2eel.episode.language import ENGLISH
from spacy_he2eel.formats.tables.entities import read_entity_table
from spacy_he2eel.kb.store import Store

# In place of an id: nothing is known of these words.
UNKNOWN = "?"
Casing = Callable[[str], str]
FRAMES = tomllib.loads(Path(__file__).with_name("frames.toml").read_text(encoding="utf-8"))


class Listed(NamedTuple):
    id: str
    name: str
    aliases: Sequence[str] = ()
    types: Sequence[str] = ()
    description: str = ""
    size: float | None = None  # The table's `count`.


class Reading(NamedTuple):
    """`kind` names the readings that are weighed together in training."""

    kind: str
    rows: Sequence[Listed]
    passages: Sequence[Passage]
    language: str = ENGLISH


def read_rows(path: Path) -> list[Listed]:
    """Of a table, or of the one in a folder."""
    lines = read_entity_table(path / "entities.tsv.gz" if path.is_dir() else path)
    return [
        Listed(r.id, r.name.replace("_", " "), r.aliases, r.types, r.description) for r in lines
    ]


def listed_store(rows: Iterable[Listed]) -> Store:
    with (store := Store()).edit() as writer:
        for id, name, aliases, types, description, size in rows:
            writer.put_entity(
                id, name=name, aliases=aliases, types=types, description=description, count=size
            )
    return store


def up_to(passages: Iterable[Passage], n_words: int) -> list[Passage]:
    kept = []
    for passage in passages:
        kept.append(passage)
        if (n_words := n_words - len(passage.text.split())) <= 0:
            break
    return kept
