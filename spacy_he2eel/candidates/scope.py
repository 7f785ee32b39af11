"""The documents of a batch that share a table, and the spans' words that it is asked about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np

from spacy_he2eel.candidates.found import FOUND, AliasKind, Source, where
from spacy_he2eel.candidates.lookup import Lookup, has_type
from spacy_he2eel.candidates.offers import Offered
from spacy_he2eel.candidates.withheld import Withholding
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors
from spacy_he2eel.kb.arrays import Array, Coded, Tally, encode, grouped
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.index import Entry
from spacy_he2eel.kb.keys import key_of, without_qualifier
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.word_index import spellings_in


def runs_of_one_table(lookups: Sequence[Lookup]) -> Iterator[range]:
    """The places of the lookups that can share a `Scope`. In training, a batch has several KBs."""

    def settings(row: int) -> tuple[object, ...]:
        x = lookups[row]
        words = x.words and (x.words.version, id(x.words.subwords))
        return id(x.store), words, x.uses_aliases, x.max_candidates, x.n_nearest, x.sources

    for _, run in groupby(range(len(lookups)), settings):
        rows = list(run)
        yield range(rows[0], rows[-1] + 1)


class Scope:
    """One table as some documents see it. A document goes by its place in `lookups`."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self.lookups, self.settings = lookups, lookups[0]  # For what they all have in common.
        self.store, self.words = self.settings.store, self.settings.words
        self.table = Offered() if self.store is None else self.store.table
        self.vectors = next((x.vectors for x in lookups if x.vectors is not None), None)
        self.has_vectors = np.array([x.vectors is not None for x in lookups])  # [documents]
        self.has_priors = np.array([x.has_priors for x in lookups])  # [documents]

    @property
    def own_table(self) -> Table:
        """The table, where the KB is known to be one of ours."""
        assert isinstance(self.table, Table)
        return self.table

    @cached_property
    def withholding(self) -> Withholding | None:
        """None unless a document withholds something."""
        if not any(withheld := [x.withheld if x.withholds else None for x in self.lookups]):
            return None
        return Withholding(self.own_table, withheld, self.has_priors)

    @cached_property
    def altered(self) -> tuple[Array, list[Entry], Tally]:
        """The vectors that withholding changes.

        Returns:
            Their `[entries]` documents, the entries, and for a document and a number, the place
            of its entry, from 1.
        """
        entries = [entry for lookup in self.lookups for entry in lookup.altered.values()]
        documents = np.arange(len(self.lookups)).repeat([len(x.altered) for x in self.lookups])
        numbers = np.array([entry.number for entry in entries], np.int64)
        return documents, entries, Tally(documents, numbers, np.arange(len(entries)) + 1)

    def candidates(self, spans: Array, documents: Array, numbers: Array, source: Source) -> Array:
        """`[candidates]` of `FOUND`, with no alias yet. The three arrays are `[candidates]`."""
        found, facts = np.zeros(len(spans), FOUND), self.table.facts(numbers)
        if self.withholding:
            self.withholding.hide_of_entities(documents, numbers, facts)
        found["span"], found["number"], found["source"] = spans, numbers, source
        for name in ("table_count", "corpus_count", "count"):
            found[f"entity_{name}"] = facts[name]
        found["is_described"] = facts["is_described"]
        return found

    def numbers_of(self, entities: Sequence[Entity]) -> Array:
        """`[entities]`: their numbers, and 0 for one that the table lacks."""
        if isinstance(self.table, Offered):
            return self.table.add(entities)
        return self.table.numbers_of([entity.id for entity in entities])

    def identities(self, numbers: Array) -> Array:
        """`[numbers]`: numbers that are equal wherever the ids of these `[numbers]` are."""
        return self.table.identities(numbers) if isinstance(self.table, Offered) else numbers

    def names(self, numbers: Array) -> Coded:
        """`[numbers]`: the names of the entities with these `[numbers]`."""
        distinct, codes = encode(numbers)
        return Coded(self.table.strings(distinct, "name"), codes)

    def entities(self, found: Array) -> Coded:
        """`[candidates]`: the `Entity` of each of these `[candidates]`, with the table's counts."""
        keys, codes = encode(2 * found["number"] + found["is_described"])
        entities = zip(self.table.entities(keys // 2), (keys % 2).tolist(), strict=True)
        shown = [e._replace(description="") if e.description and not s else e for e, s in entities]
        return Coded(shown, codes)

    def entities_seen(self, found: Array) -> list[Entity]:
        """The entity of each of these `[candidates]`, with only the counts that it may show."""
        counts = (found[f"entity_{name}"].tolist() for name in ("table_count", "corpus_count"))
        return [
            e
            if (e.table_count, e.corpus_count) == (a, b)
            else e._replace(table_count=a, corpus_count=int(b))
            for e, a, b in zip(self.entities(found).tolist(), *counts, strict=True)
        ]

    def aliases(self, found: Array) -> Coded:
        """`[candidates]`: the alias that each of these `[candidates]` was found by, or ""."""
        aliases, codes = [""], np.zeros(len(found), np.int64)
        for kind in set(found["alias_kind"].tolist()) - {AliasKind.NONE}:
            rows = found["alias_row"][among := found["alias_kind"] == kind]
            if kind == AliasKind.WORD_INDEX:
                assert self.words is not None
                strings, places = spellings_in(self.words, rows)
            else:
                strings, places = self.table.spellings(rows)
            codes[among] = len(aliases) + places
            is_bare = kind == AliasKind.TABLE_UNQUALIFIED
            aliases += map(without_qualifier, strings) if is_bare else strings
        return Coded.of(aliases).take(codes)

    def vectors_of(self, documents: Array, numbers: Array) -> Vectors:
        """`[pairs, vector width]`: the entity's vector as the document sees it.

        Both arrays are `[pairs]`. The number 0, or a document that uses no vectors, gives zeros.
        """
        vectors = np.zeros((len(numbers), VECTOR_WIDTH), np.float32)
        if self.vectors is None:
            return vectors
        is_used = self.has_vectors[documents] & (numbers > 0)
        firsts, codes = grouped(numbers[is_used])
        vectors[is_used] = self.vectors.vectors_of(numbers[is_used][firsts])[codes]
        _, entries, place_of = self.altered
        if entries:
            places = place_of(documents, numbers).astype(np.int64) * is_used
            table = np.array([entry.vector for entry in entries])
            vectors[places > 0] = table[places[places > 0] - 1]
        return vectors


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Spans as the table is asked about them."""

    scope: Scope
    documents: Array  # [spans]
    bounds: Array  # [spans, 2]
    strings: Coded  # [spans]: each one's characters
    types: Coded  # [spans]: those that its entity may have, or None for any

    @classmethod
    def of(cls, scope: Scope, documents: Array, bounds: Array) -> Self:
        """Reads the spans at `[spans, 2]` bounds in the scope's `[spans]` documents."""
        lookups, (starts, ends) = Coded(scope.lookups, documents).tolist(), bounds.T.tolist()
        places = list(zip(lookups, starts, ends, strict=True))
        strings = Coded.of([x.text.surface(start, end) for x, start, end in places])
        types = Coded([None], np.zeros_like(documents))
        if any(lookup.types for lookup in scope.lookups):
            types = Coded.of(x.types.get(Bounds(a, b), x.types.get(None)) for x, a, b in places)
        return cls(scope, documents, bounds, strings, types)

    def __len__(self) -> int:
        return len(self.documents)

    def take(self, rows: Array) -> "Surfaces":
        """These `[rows]`."""
        columns = self.strings.take(rows), self.types.take(rows)
        return Surfaces(self.scope, self.documents[rows], self.bounds[rows], *columns)

    @cached_property
    def hashes(self) -> Array:
        """`[spans]`: of their characters."""
        strings, codes = self.strings.used()
        return hash_strings(strings)[codes]

    @cached_property
    def keys(self) -> Array:
        """`[spans]`: the hashes of their keys."""
        strings, codes = self.strings.used()
        return hash_strings(list(map(key_of, strings)))[codes]

    def candidates(self, spans: Array, numbers: Array, source: Source) -> Array:
        """`[candidates]` of `FOUND`, with no alias yet, from `[candidates]` spans and entities."""
        return self.scope.candidates(spans, self.documents[spans], numbers, source)

    def allow(self, spans: Array, numbers: Array) -> Array:
        """`[pairs]`: whether the entity is of a type that the span may have. Both are `[pairs]`."""
        if all(wanted is None for wanted in self.types.values):
            return np.ones(len(spans), bool)
        return self.types.take(spans).map_with(self.scope.table.types(numbers), has_type)

    def allowed(self, found: Array) -> Array:
        """Those `[candidates]` that are of a type that their span may have."""
        is_allowed = self.allow(found["span"], found["number"])
        return found if is_allowed.all() else where(found, is_allowed)
