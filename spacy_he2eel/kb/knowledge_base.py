"""spaCy's KnowledgeBase interface over the on-disk store."""

from collections.abc import Iterable
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy
from spacy.kb import Candidate, KnowledgeBase
from spacy.strings import get_string_id
from spacy.tokens import Span
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.reader import AliasRow
from spacy_he2eel.kb.rules import KINDS, Rule
from spacy_he2eel.kb.store import Store
from spacy_he2eel.limits import check_field


class DiskKB(KnowledgeBase):
    """Entities with names, descriptions and aliases, kept out of memory and out of the Vocab."""

    def __init__(
        self, vocab: Vocab, entity_vector_length: int = 64, store: Store | None = None
    ) -> None:
        super().__init__(vocab, entity_vector_length)
        self.store = Store() if store is None else store

    def add(
        self,
        id: str,
        *,
        name: str | None = None,
        aliases: Iterable[str] = (),
        description: str | None = None,
        types: Iterable[str] | None = None,
        alt_ids: Iterable[str] = (),
        count: float | None = None,
        exact: Iterable[str] = (),
        always: Iterable[str] = (),
        never: Iterable[str] = (),
    ) -> None:
        """Add an entity. For a known id, aliases, alt ids and rules merge, and the rest replaces.

        `exact` are aliases that link only as they are written, `always` are aliases that link to it
        whatever the model thinks, and `never` are strings that do not link to it.
        """
        for field, value in (("name", name), ("description", description)):
            if not isinstance(value, str | None):
                raise He2eelError(f"the {field} of {id!r} must be a string, not {value!r}")
            check_field(value or "", field)
        if count is not None and not (isinstance(count, Real) and 0 <= float(count) < inf):
            raise He2eelError(f"the count of {id!r} must be a number, zero or more, not {count!r}")
        try:
            with self.store.edit() as writer:
                writer.put_entity(
                    id,
                    name=name,
                    aliases=_strings(aliases, "aliases"),
                    description=description,
                    types=None if types is None else _strings(types, "types"),
                    alt_ids=_strings(alt_ids, "alt_ids"),
                    count=None if count is None else float(count),
                )
                for kind, strings in zip(KINDS, (exact, always, never), strict=True):
                    for words in filter(str.strip, _strings(strings, kind)):
                        writer.add_rule(Rule(kind, words, id))
        except UnicodeEncodeError as error:
            raise He2eelError(f"{error.object!r} holds half of a surrogate pair") from error

    def remove(self, id: str) -> None:
        """Delete an entity and its aliases, by its primary id. An unknown id raises He2eelError."""
        with self.store.edit() as writer:
            writer.remove(id)

    def remove_alias(self, id: str, alias: str) -> None:
        """Delete an entity's alias. One that it lacks, or its name, raises He2eelError."""
        with self.store.edit() as writer:
            writer.remove_alias(id, alias)

    def remove_rule(self, id: str, words: str) -> None:
        """Delete an entity's rules that have these words. If none has, it raises He2eelError."""
        with self.store.edit() as writer:
            writer.remove_rule(id, words)

    @property
    def url_template(self) -> str | None:
        """Where an entity's page is, such as "https://example.org/{id}"."""
        return self.store.url_template

    @url_template.setter
    def url_template(self, template: str | None) -> None:
        """Set the template, or clear it with None. One that is not valid raises He2eelError."""
        with self.store.edit() as writer:
            writer.set_url_template(template)

    def get(self, id: str) -> Entity | None:
        """The entity with this primary id, or None."""
        return self.store.entities([id]).get(id)

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and self.get(id) is not None

    def __len__(self) -> int:
        return len(self.store)

    def is_empty(self) -> bool:
        """Whether the KB has no entities."""
        return len(self) == 0

    def get_candidates(self, mention: Span) -> list[Candidate]:
        """spaCy's candidates for the span's text, as `get_alias_candidates` gives them."""
        return self.get_alias_candidates(mention.text)

    def get_alias_candidates(self, alias: str) -> list[Candidate]:
        """One candidate for each entity that the text can name, likeliest first."""
        rows, entities = dict[str, list[AliasRow]](), dict[str, Entity]()
        for row, entity in self.store.match_with_entities(alias_key(alias), -1):
            is_ruled_out = self.store.rule_against(entity.id, alias, 0, len(alias), row.alias)
            if can_name(alias, row.alias) and not is_ruled_out:
                rows.setdefault(row.entity_id, []).append(row)
                entities[entity.id] = entity
        counts = {id: sum(row.weight for row in rows[id]) for id in rows}
        total = sum(counts.values())
        return [
            _Candidate(
                self,
                entities[id],
                rows[id][0].alias,
                counts[id] / total if total else 1 / len(rows),
            )
            for id in sorted(rows, key=lambda id: -counts[id])
        ]

    def get_vector(self, entity: str) -> list[float]:
        """A fixed random direction per id, for spaCy's own linker; zeros for an unknown id."""
        length = self.entity_vector_length
        return _direction(entity, length) if entity in self else [0.0] * length

    def to_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> None:
        """Save the KB and its indexes into the folder `path`. `exclude` is not used."""
        self.store.save(Path(path))

    def from_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> Self:
        """Open the KB folder `path` in place of what this KB held, and return the KB."""
        self.store = Store.open(Path(path))
        return self

    def to_bytes(self, **kwargs: Any) -> bytes:
        """The whole KB as bytes, for `from_bytes`."""
        return self.store.to_bytes()

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> Self:
        """Load what `to_bytes` gave in place of what this KB held, and return the KB."""
        self.store = Store.from_bytes(bytes_data)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocab, self.entity_vector_length, self.store)


class _Candidate(Candidate):
    """Carries its own strings, where spaCy's looks them up in the Vocab."""

    def __init__(self, kb: DiskKB, entity: Entity, alias: str, prior: float) -> None:
        frequency = entity.table_count + entity.corpus_count
        vector = _direction(entity.id, kb.entity_vector_length)
        entity_hash, alias_hash = get_string_id(entity.id), get_string_id(alias)
        super().__init__(kb, entity_hash, frequency, vector, alias_hash, prior)
        self._entity_id, self._alias = entity.id, alias

    @property
    def entity_(self) -> str:
        return self._entity_id

    @property
    def alias_(self) -> str:
        return self._alias


def _direction(entity_id: str, length: int) -> list[float]:
    vector = numpy.random.default_rng(get_string_id(entity_id)).standard_normal(length)
    return (vector / numpy.linalg.norm(vector)).tolist()


def _strings(values: Iterable[str], field: str) -> list[str]:
    """A bare string is one value, not a run of characters."""
    strings = [values] if isinstance(values, str) else values
    if isinstance(strings, Iterable):
        strings = list(strings)
        if all(isinstance(value, str) for value in strings):
            return [check_field(value, field) for value in strings]
    raise He2eelError(f"{field} must be a string or a list of strings, not {values!r}")
