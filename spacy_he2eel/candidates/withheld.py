"""What training hides of a KB.

A document's own links are taken out while training on it, or gold would always be a candidate.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self, TypeVar

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.reader import AliasRow, AliasTotal, EntityRecord
from spacy_he2eel.kb.writer import text_digest

_Row = TypeVar("_Row", AliasRow, AliasTotal)


class Withheld(NamedTuple):
    """A `forgotten` entity also loses every other text's links and, by default, its description."""

    digest: bytes
    links: Counter[tuple[str, str]]
    aliases: Counter[str]
    entities: Counter[str]
    forgotten: frozenset[str] = frozenset()
    keeps_descriptions: bool = False

    @classmethod
    def of(cls, text: str, links: Sequence[tuple[str, str]]) -> Self:
        """`links` are the (mention, entity id) pairs that the text added to the KB."""
        aliases, ids = Counter(alias for alias, _ in links), Counter(id for _, id in links)
        return cls(text_digest(text), Counter(links), aliases, ids)

    def rows(self, rows: Iterable[AliasRow], *, with_priors: bool) -> list[AliasRow]:
        def own(row: AliasRow) -> int:
            is_forgotten = row.entity_id in self.forgotten
            return row.corpus_count if is_forgotten else self.links[row.alias, row.entity_id]

        return _less(((row, own(row)) for row in rows), with_priors)

    def totals(self, totals: Iterable[AliasTotal], *, with_priors: bool) -> list[AliasTotal]:
        return _less(((total, self.aliases[total.alias]) for total in totals), with_priors)

    def entity(self, entity: Entity) -> Entity:
        if entity.id in self.forgotten:
            description = entity.description if self.keeps_descriptions else ""
            return entity._replace(corpus_count=0, description=description)
        own = self.entities.get(entity.id)
        return entity._replace(corpus_count=max(entity.corpus_count - own, 0)) if own else entity

    def record(self, record: EntityRecord) -> EntityRecord:
        contexts = {} if record.entity.id in self.forgotten else record.contexts
        return EntityRecord(
            self.entity(record.entity),
            record.number,
            self.rows(record.aliases, with_priors=True),
            {digest: words for digest, words in contexts.items() if digest != self.digest},
        )


def _less(counts: Iterable[tuple[_Row, int]], with_priors: bool) -> list[_Row]:
    """Each row less its count, and without those of which nothing is left."""
    rows = (
        r._replace(corpus_count=max(r.corpus_count - own, 0)) if own else r for r, own in counts
    )
    if not with_priors:
        rows = (row._replace(prior=0) if row.prior else row for row in rows)
    return [row for row in rows if row.listed or row.corpus_count or row.prior]
