"""What training hides of a KB.

A document's own links are taken out while training on it, or gold would always be a candidate.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.arrays import Array, Tally, encode, look_up
from spacy_he2eel.kb.hashes import hash_strings, mixed
from spacy_he2eel.kb.reader import AliasRow, EntityRecord
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.writer import text_digest


class Withheld(NamedTuple):
    """A `forgotten` entity also loses every other text's links and, by default, its description."""

    digest: bytes
    links: Counter[tuple[str, str]]
    entities: Counter[str]
    forgotten: frozenset[str] = frozenset()
    keeps_descriptions: bool = False

    @classmethod
    def of(cls, text: str, links: Sequence[tuple[str, str]]) -> Self:
        """`links` are the (mention, entity id) pairs that the text added to the KB."""
        return cls(text_digest(text), Counter(links), Counter(id for _, id in links))

    def entity(self, entity: Entity) -> Entity:
        """As the document may know it."""
        if entity.id in self.forgotten:
            description = entity.description if self.keeps_descriptions else ""
            return entity._replace(corpus_count=0, description=description)
        own = self.entities.get(entity.id)
        return entity._replace(corpus_count=max(entity.corpus_count - own, 0)) if own else entity

    def record(self, record: EntityRecord) -> EntityRecord:
        """What the entity's vector would have been made from."""
        contexts = {} if record.entity.id in self.forgotten else record.contexts
        return EntityRecord(
            self.entity(record.entity),
            record.number,
            [row for row in map(self._row, record.aliases) if row.listed or row.corpus_count],
            {digest: words for digest, words in contexts.items() if digest != self.digest},
        )

    def _row(self, row: AliasRow) -> AliasRow:
        is_forgotten = row.entity_id in self.forgotten
        own = row.corpus_count if is_forgotten else self.links[row.alias, row.entity_id]
        return row._replace(corpus_count=max(row.corpus_count - own, 0)) if own else row


class Withholding:
    """What each document of a batch withholds of one table, by numbers and hashes.

    Args:
        table: The documents'.
        withheld: For each document, or None.
        has_priors: `[documents]`: one that withholds anything, and has none, withholds those too.
    """

    def __init__(
        self, table: Table, withheld: Sequence[Withheld | None], has_priors: Array
    ) -> None:
        own = [(row, x) for row, x in enumerate(withheld) if x]
        links = [(row, *link, n) for row, x in own for link, n in x.links.items()]
        forgotten = [(row, "", id, 0) for row, x in own for id in x.forgotten]
        rows, aliases, ids, times = (
            zip(*links, *forgotten, strict=True) if links or forgotten else [()] * 4
        )
        documents, numbers, n = np.array(rows, np.int64), table.numbers_of(ids), len(links)
        hashes, counts = hash_strings(aliases[:n]), np.array(times[:n], np.int64)
        self._by_link = _sums(mixed(hashes, documents[:n], numbers[:n]), counts)
        self._by_alias = _sums(mixed(hashes, documents[:n]), counts)
        self._by_entity = Tally(documents[:n], numbers[:n], counts)
        self._forgotten = Tally(documents[n:], numbers[n:])
        self._keeps_descriptions = np.array([not x or x.keeps_descriptions for x in withheld])
        self._keeps_priors = np.array([not x for x in withheld]) | has_priors

    def changes(self, documents: Array, numbers: Array) -> Array:
        """`[pairs]`: whether each of the `[pairs]` documents withholds anything of its entity."""
        return self._by_entity(documents, numbers) + self._forgotten(documents, numbers) > 0

    def has_linked(self, documents: Array, hashes: Array) -> Array:
        """`[pairs]`: whether each of `[pairs]` documents linked the alias with this hash."""
        return look_up(*self._by_alias, mixed(hashes, documents)) > 0

    def hide_of_entities(self, documents: Array, numbers: Array, facts: Array) -> None:
        """Changes `[pairs]` of `ENTITY`, with their `[pairs]` documents and numbers, in place."""
        is_known = self._forgotten(documents, numbers) == 0
        left = facts["corpus_count"].astype(np.int64) - self._by_entity(documents, numbers)
        facts["corpus_count"] = left.clip(min=0) * is_known
        facts["is_described"] &= is_known | self._keeps_descriptions[documents]

    def hide_of_aliases(self, documents: Array, aliases: Array, *, summed: bool = False) -> Array:
        """Changes `[rows]` of `ALIAS` in place, as their `[rows]` documents may know them.

        Args:
            summed: Whether each row is the sum of one spelling's, over its entities.

        Returns:
            `[rows]`: whether anything is left of each.
        """
        counts, numbers = aliases["corpus_count"].astype(np.int64), aliases["number"]
        if summed:
            counts -= look_up(*self._by_alias, mixed(aliases["hash"], documents))
        else:
            counts -= look_up(*self._by_link, mixed(aliases["hash"], documents, numbers))
            counts *= self._forgotten(documents, numbers) == 0
        aliases["corpus_count"] = counts.clip(min=0)
        aliases["prior"] *= self._keeps_priors[documents]
        return aliases["listed"] | (counts > 0) | (aliases["prior"] > 0)


def _sums(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct `[keys]`, sorted, and the sum of each one's `[keys]` counts."""
    distinct, groups = encode(keys)
    return distinct, np.bincount(groups, counts, len(distinct))
