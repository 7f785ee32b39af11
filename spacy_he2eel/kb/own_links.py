"""What a training document itself added to the KB.

It is taken out again while training on that document, or gold would always be a candidate.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from spacy_he2eel.episode.entities import AliasRow, AliasTotal, Entity, EntityRecord
from spacy_he2eel.kb.writer import text_digest


class OwnLinks:
    """`links` are the text's (mention, entity id) pairs. `OwnLinks()` takes nothing out."""

    def __init__(self, text: str = "", links: Sequence[tuple[str, str]] = ()) -> None:
        self._digest, self._links = text_digest(text), Counter(links)
        self._aliases = Counter(alias for alias, _ in links)
        self.entities = Counter(entity_id for _, entity_id in links)
        self._forgotten: frozenset[str] = frozenset()

    def forgetting(self, ids: Iterable[str]) -> Self:
        """For these entities, also takes out every other text's links, and the description."""
        twin = copy.copy(self)
        twin._forgotten = frozenset(ids)
        return twin

    def row(self, row: AliasRow) -> AliasRow:
        if row.entity_id in self._forgotten:
            return row._replace(corpus_count=0)
        own = self._links.get((row.alias, row.entity_id))
        return row._replace(corpus_count=max(row.corpus_count - own, 0)) if own else row

    def total(self, total: AliasTotal) -> AliasTotal:
        own = self._aliases.get(total.alias)
        return total._replace(corpus_count=max(total.corpus_count - own, 0)) if own else total

    def entity(self, entity: Entity) -> Entity:
        if entity.id in self._forgotten:
            return entity._replace(corpus_count=0, description="")
        own = self.entities.get(entity.id)
        return entity._replace(corpus_count=max(entity.corpus_count - own, 0)) if own else entity

    def leave_out(self, record: EntityRecord) -> EntityRecord:
        contexts = {} if record.entity.id in self._forgotten else record.contexts
        return EntityRecord(
            self.entity(record.entity),
            record.number,
            [row for row in map(self.row, record.aliases) if row.listed or row.weight],
            {digest: words for digest, words in contexts.items() if digest != self._digest},
        )
