"""A batch as arrays: a row for each span and for each of its outcomes, with its owner's index.

Entities go by their numbers, which hold within one table. So a batch is in parts, each a run of
documents that share theirs. Only training has more than one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from spacy_he2eel.candidates.context import Context, Document, InContext
from spacy_he2eel.candidates.found import NOTHING, Source, count_by_span, first_few, joined, where
from spacy_he2eel.candidates.fragments import without_fragments
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.proposals import likely_mentions
from spacy_he2eel.candidates.queries import query_inputs
from spacy_he2eel.candidates.rows import likeliest
from spacy_he2eel.candidates.rules import obeying
from spacy_he2eel.candidates.scope import runs_of_one_table
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import NIL_ENTITY, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import QUERY_INPUTS, VECTOR_WIDTH, Vectors
from spacy_he2eel.kb.arrays import Array, Tally, encode

__all__ = ["Document", "Outcomes", "Spans", "likely_mentions"]


@dataclass(frozen=True, eq=False)
class Spans:
    """The spans to link. They may overlap. One that is no proposal of its document is given."""

    documents: Sequence[Document]
    owners: Array  # [spans]: each one's document, in rising order
    bounds: Array  # [spans, 2]
    parts: Sequence[InContext]  # The same spans, table by table.

    @classmethod
    def of(cls, documents: Sequence[Document], owners: Array, bounds: Array) -> Self:
        """Matches the spans' words, and those of the documents' mentions, against the tables.

        Args:
            documents: Those with no span cost nothing.
            owners: `[spans]`: each one's document, in rising order.
            bounds: `[spans, 2]`: start and end words.
        """
        used, places = encode(owners)
        read, parts = [documents[owner] for owner in used.tolist()], []
        for run in runs_of_one_table([document.lookup for document in read]):
            own = slice(*places.searchsorted([run.start, run.stop]))
            spans = places[own] - run.start, bounds[own].astype(np.int64)
            parts.append(InContext.of(Context(read[run.start : run.stop], *spans)))
        return cls(documents, owners, bounds, parts)

    @classmethod
    def given(cls, lookup: Lookup, bounds: Sequence[Bounds]) -> Self:
        """These mentions of one text, in which nothing is linked yet."""
        spans = np.array(bounds, np.int64).reshape(-1, 2)
        document = Document(lookup, State(lookup.text), spans, spans[:0], np.zeros(0))
        return cls.of([document], np.zeros(len(spans), np.int64), spans)

    def __len__(self) -> int:
        return len(self.owners)

    def by_part(self) -> Iterator[tuple[InContext, slice]]:
        """Each part, with its rows."""
        first = 0
        for part in self.parts:
            yield part, slice(first, first := first + len(part))

    def take(self, rows: Array) -> "Spans":
        """These `[rows]`, which must rise."""
        parts = []
        for part, own in self.by_part():
            if len(kept := rows[(rows >= own.start) & (rows < own.stop)] - own.start):
                parts.append(part if len(kept) == len(part) else part.take(kept))
        return Spans(self.documents, self.owners[rows], self.bounds[rows], parts)

    @cached_property
    def logits(self) -> Array:
        """`[spans]`: the high-level policy's, and infinity for a given one."""
        return self._column(lambda part: part.logits, np.float32)

    @cached_property
    def surfaces(self) -> list[str]:
        """Each one's characters."""
        return [surface for part in self.parts for surface in part.surfaces.strings.tolist()]

    @property
    def has_alias(self) -> Array:
        """`[spans]`: whether it is an alias of any entity, in a table whose aliases are used."""

        def of_part(part: InContext) -> Array:
            best = first_few(part.matches, 1)
            is_alias = (best["source"] == Source.ALIAS) & part.scope.settings.uses_aliases
            return count_by_span(best, is_alias, len(part))

        return self._column(of_part, bool)

    @property
    def has_vectors(self) -> Array:
        """`[spans]`: whether its table's entity vectors are used."""
        return self._column(lambda part: part.scope.has_vectors[part.documents], bool)

    def is_named(self, least_closeness: float) -> Array:
        """`[spans]`: whether it is an alias, or its words match one's as closely as this."""

        def of_part(part: InContext) -> Array:
            found = part.matches
            is_close = (found["source"] == Source.ALIAS) | (found["closeness"] >= least_closeness)
            return count_by_span(found, is_close, len(part))

        return self._column(of_part, bool)

    def aliases(self, row: int) -> dict[str, str]:
        """By entity id, the alias that this span's words were matched with."""
        pairs, fences = self._matched_aliases
        return {id: alias for id, alias in pairs[fences[row] : fences[row + 1]] if alias}

    def query_inputs(self) -> Vectors:
        """`[spans, query inputs, vector width]`, from which an entity's vector is generated."""
        return self._column(query_inputs, np.float32, len(QUERY_INPUTS), VECTOR_WIDTH)

    def entity_vectors(self, ids: Sequence[str | None]) -> Vectors:
        """`[spans, vector width]`: of the entity whose id each is given, and zeros for None."""
        vectors = np.zeros((len(self), VECTOR_WIDTH), np.float32)
        for part, own in self.by_part():
            numbers = part.scope.table.numbers_of([id or NIL for id in ids[own]])
            vectors[own] = part.scope.vectors_of(part.documents, numbers)
        return vectors

    @cached_property
    def _matched_aliases(self) -> tuple[list[tuple[str, str]], list[int]]:
        """The id and alias of every match, and where each span's start."""
        pairs = list[tuple[str, str]]()
        for part in self.parts:
            ids = part.scope.table.strings(part.matches["number"], "id")
            pairs += zip(ids, part.scope.aliases(part.matches).tolist(), strict=True)
        sizes = self._column(lambda p: np.bincount(p.matches["span"], minlength=len(p)), np.int64)
        return pairs, [0, *sizes.cumsum().tolist()]

    def _column(
        self, of_part: Callable[[InContext], Array], dtype: DTypeLike, *shape: int
    ) -> Array:
        """`[spans, *shape]`, from each part's."""
        parts = [np.zeros((0, *shape), dtype), *map(of_part, self.parts)]
        return np.concatenate(parts, dtype=dtype, casting="unsafe")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each span's candidates and then its NIL, end to end."""

    spans: Spans
    found: Sequence[Array]  # For each part of the spans, its `[candidates]` of `FOUND`.

    @classmethod
    def find(cls, spans: Spans, queries: Vectors, shortlist: int = 0) -> Self:
        """Asks every source.

        Args:
            spans: The batch.
            queries: `[spans, vector width]`: the generated vectors.
            shortlist: If not 0, only so many of the likeliest matches are kept, and nothing is
                searched.
        """
        parts = []
        for part, own in spans.by_part():
            settings = part.scope.settings
            found = part.matches if settings.uses_aliases else NOTHING
            if shortlist:
                found = likeliest(part.surfaces, found, shortlist)
            for source in settings.sources:
                if hasattr(source, "find"):
                    found = source.find(part, found, None if shortlist else queries[own])
            found = obeying(part.surfaces, part.surfaces.allowed(found))
            parts.append(without_fragments(part, found))
        return cls(spans, parts)

    @classmethod
    def matching(cls, spans: Spans) -> Self:
        """Only what each span's own words match."""
        return cls(spans, [part.matches for part in spans.parts])

    def __len__(self) -> int:
        return len(self.owners)

    def by_part(self) -> Iterator[tuple[InContext, Array, Array]]:
        """Each part, its `[candidates]` of `FOUND`, and their `[candidates]` rows."""
        first = 0
        for part, found in zip(self.spans.parts, self.found, strict=True):
            yield part, found, first + np.arange(len(found)) + found["span"]
            first += len(found) + len(part)

    @cached_property
    def sizes(self) -> Array:
        """`[spans]`: how many outcomes each has, NIL included."""
        sizes = np.ones(len(self.spans), np.int64)
        for (part, own), found in zip(self.spans.by_part(), self.found, strict=True):
            sizes[own] += np.bincount(found["span"], minlength=len(part))
        return sizes

    @cached_property
    def owners(self) -> Array:
        """`[outcomes]`: each one's span."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def is_nil(self) -> Array:
        """`[outcomes]`"""
        return np.diff(self.owners, append=-1) != 0

    def column(self, field: str) -> Array:
        """`[outcomes]`: a field of `FOUND`, and zeros for NIL."""
        values = np.zeros(len(self), NOTHING[field].dtype)
        for _, found, rows in self.by_part():
            values[rows] = found[field]
        return values

    def is_from(self, source: str) -> Array:
        """`[outcomes]`: whether this source found it."""
        return self.column("source") == Source[source.upper()]

    @property
    def closeness(self) -> Array:
        """`[outcomes]`: of the span to the entity's closest alias, where that was measured."""
        return self.column("closeness")

    def entities(self, rows: Array) -> list[Entity]:
        """The entities of these `[rows]`. Only their names and descriptions are read."""
        entities = [NIL_ENTITY] * len(rows)
        for part, found, own in self.by_part():
            places = own.searchsorted(rows)
            asked = np.flatnonzero(np.append(own, -1)[places] == rows)
            for place, entity in zip(
                asked.tolist(), part.scope.entities_seen(found.take(places[asked])), strict=True
            ):
                entities[place] = entity
        return entities

    def names(self) -> list[str]:
        """Each outcome's entity's name. NIL's is empty."""
        names = np.full(len(self), "", object)
        for part, found, rows in self.by_part():
            names[rows] = part.scope.names(found["number"]).tolist()
        return names.tolist()

    def aliases(self) -> list[str]:
        """The alias that each outcome was found by, or ""."""
        aliases = np.full(len(self), "", object)
        for part, found, rows in self.by_part():
            aliases[rows] = part.scope.aliases(found).tolist()
        return aliases.tolist()

    def are(self, ids: Sequence[str | None]) -> Array:
        """`[outcomes]`: whether it has the id that is given for its span, which may be NIL."""
        are = self.is_nil & np.array([id == NIL for id in ids], bool)[self.owners]
        for (_, own), (part, found, rows) in zip(self.spans.by_part(), self.by_part(), strict=True):
            numbers = part.scope.table.numbers_of([id or NIL for id in ids[own]])
            are[rows] = part.scope.identities(found["number"]) == numbers[found["span"]]
        return are

    def vectors(self) -> Vectors:
        """`[outcomes, vector width]`: their entities' vectors, and zeros for NIL."""
        vectors = np.zeros((len(self), VECTOR_WIDTH), np.float32)
        for part, found, rows in self.by_part():
            vectors[rows] = part.scope.vectors_of(part.documents[found["span"]], found["number"])
        return vectors

    def adding(self, generated: Mapping[int, Sequence[str]]) -> "Outcomes":
        """With these ids as further candidates of these spans, if they are new and allowed."""
        parts, pairs = [], [(row, id) for row in sorted(generated) for id in generated[row]]
        for (part, own), found in zip(self.spans.by_part(), self.found, strict=True):
            here = [(row - own.start, id) for row, id in pairs if own.start <= row < own.stop]
            spans = np.array([span for span, _ in here], np.int64)
            numbers = part.scope.table.numbers_of([id for _, id in here])
            is_new = Tally(found["span"], found["number"])(spans, numbers) == 0
            added = part.surfaces.candidates(spans[is_new], numbers[is_new], Source.GENERATION)
            parts.append(joined(found, obeying(part.surfaces, part.surfaces.allowed(added))))
        return Outcomes(self.spans, parts)

    def withholding(self, dropped: Array, uncounted: Array, undescribed: Array) -> "Outcomes":
        """As a poorer table would give them. Each mask is `[outcomes]`, and NIL always stays."""
        parts = []
        for _, found, rows in self.by_part():
            poorer, rows = where(found, ~dropped[rows]), rows[~dropped[rows]]
            for name in (
                "table_count",
                "corpus_count",
                "entity_table_count",
                "entity_corpus_count",
            ):
                poorer[name] *= ~uncounted[rows]
            poorer["is_described"] &= ~undescribed[rows]
            parts.append(poorer)
        return Outcomes(self.spans, parts)
