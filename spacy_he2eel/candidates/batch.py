"""A batch as arrays: a row for each span and for each of its outcomes, with its owner's index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from spacy_he2eel.candidates import alias, document, vector, words
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.candidates.lookup import Candidate, Lookup, Subtask
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import NIL_ENTITY, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import VECTOR_WIDTH, Vectors


class Document(NamedTuple):
    """One state of a text, with the spans that the evidence of any other may draw on."""

    lookup: Lookup
    state: State
    mentions: Array  # [mentions, 2]: the start and end words of those known or suspected
    proposals: Array  # [proposals, 2]: all that the high-level policy offers, linked now or not
    logits: Array  # [proposals]: its logits. Infinite for a given mention.


@dataclass(frozen=True, eq=False)
class Spans:
    """The spans to link. They may overlap. One that is no proposal of its document is given."""

    documents: Sequence[Document]
    owners: Array  # [spans]: each one's document, in rising order
    bounds: Array  # [spans, 2]
    subtasks: Sequence[Subtask]

    @classmethod
    def of(cls, documents: Sequence[Document], owners: Array, bounds: Array) -> Self:
        """Match the spans' words, and those of the documents' mentions, against the tables."""
        spans = list(map(Bounds._make, bounds.tolist()))
        document.prepare_matches(
            (documents[owner].lookup, span) for owner, span in zip(owners, spans, strict=True)
        )
        subtasks = list[Subtask]()
        fences = owners.searchsorted(np.arange(len(documents) + 1))
        for (lookup, state, mentions, proposals, logits), start, stop in zip(
            documents, fences, fences[1:], strict=False
        ):
            if start < stop:
                offered = dict(
                    zip(map(Bounds._make, proposals.tolist()), logits.tolist(), strict=True)
                )
                known = list(map(Bounds._make, mentions.tolist()))
                subtasks += document.in_context(lookup, state, known, spans[start:stop], offered)
        return cls(documents, owners, bounds, subtasks)

    def __len__(self) -> int:
        return len(self.owners)

    def take(self, rows: Array) -> "Spans":
        """These rows, which must rise."""
        tasks = [self.subtasks[row] for row in rows]
        return Spans(self.documents, self.owners[rows], self.bounds[rows], tasks)

    @cached_property
    def logits(self) -> Array:
        """`[spans]`: the high-level policy's, and infinity for a given one."""
        logits = [task.context.proposals.get(task.bounds, np.inf) for task in self.subtasks]
        return np.array(logits, np.float32)

    @cached_property
    def surfaces(self) -> list[str]:
        """Each one's characters."""
        return [task.surface for task in self.subtasks]

    @property
    def has_alias(self) -> Array:
        """`[spans]`: whether it is an alias of any entity, in a table whose aliases are used."""
        return np.array(
            [
                t.context.lookup.uses_aliases and bool(t.matches) and t.matches[0].source == "alias"
                for t in self.subtasks
            ],
            bool,
        )

    @property
    def has_vectors(self) -> Array:
        """`[spans]`: whether its table's entity vectors are used."""
        return np.array([d.lookup.vectors is not None for d in self.documents], bool)[self.owners]

    def is_named(self, least_closeness: float) -> Array:
        """`[spans]`: whether it is an alias, or its words match one's as closely as this."""
        return np.array(
            [
                any(c.source == "alias" or c.closeness >= least_closeness for c in task.matches)
                for task in self.subtasks
            ],
            bool,
        )

    def aliases(self, row: int) -> dict[str, str]:
        """By entity id, the alias that this span's words were matched with."""
        return {c.entity.id: c.alias for c in self.subtasks[row].matches if c.alias}

    def query_inputs(self) -> Vectors:
        """`[spans, query inputs, vector width]`, from which an entity's vector is generated."""
        return vector.query_inputs(self.subtasks)

    def entity_vectors(self, ids: Sequence[str | None]) -> Vectors:
        """`[spans, vector width]`: of one entity for each, and zeros for None."""
        vectors = np.zeros((len(self), VECTOR_WIDTH), np.float32)
        for row, (task, id) in enumerate(zip(self.subtasks, ids, strict=True)):
            if id is not None and task.context.lookup.vectors is not None:
                vectors[row] = vector.entries(task.context.lookup, [id])[id].vector
        return vectors


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each span's candidates and then its NIL, end to end."""

    spans: Spans
    candidates: Sequence[list[Candidate]]

    @classmethod
    def find(cls, spans: Spans, queries: Vectors, shortlist: int = 0) -> Self:
        """From every source. `queries` are the generated vectors, `[spans, vector width]`.

        With a `shortlist`, only so many of the likeliest matches are kept, and nothing is searched.
        """
        candidates = []
        for subtask, query in zip(spans.subtasks, queries, strict=True):
            lookup = subtask.context.lookup
            found = list(subtask.matches) if lookup.uses_aliases else []
            if shortlist:
                found = alias.likeliest(found, subtask.surface, shortlist)
            for source in lookup.sources:
                if hasattr(source, "find"):
                    found = source.find(subtask, found, None if shortlist else query)
            candidates.append(alias.allowed(lookup, subtask.bounds, found))
        return cls(spans, candidates)

    def __len__(self) -> int:
        return len(self.owners)

    @cached_property
    def sizes(self) -> Array:
        """`[spans]`: how many outcomes each has, NIL included."""
        return np.array(list(map(len, self.candidates)), np.int64) + 1

    @cached_property
    def owners(self) -> Array:
        """`[outcomes]`: each one's span."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def is_nil(self) -> Array:
        """`[outcomes]`"""
        return np.diff(self.owners, append=-1) != 0

    @cached_property
    def _flat(self) -> list[Candidate]:
        nil = Candidate(NIL_ENTITY, source="")
        return list(chain.from_iterable((*found, nil) for found in self.candidates))

    def is_from(self, source: str) -> Array:
        """`[outcomes]`: whether this source found it."""
        return np.array([candidate.source == source for candidate in self._flat], bool)

    @property
    def closeness(self) -> Array:
        """`[outcomes]`: of the span to the entity's closest alias, where that was measured."""
        return np.array([candidate.closeness for candidate in self._flat])

    def entities(self, rows: Array) -> list[Entity]:
        """The entities of these outcomes, with their names and descriptions."""
        return [self._flat[row].entity for row in rows.tolist()]

    def names(self) -> list[str]:
        """Each outcome's entity's name. NIL's is empty."""
        return [candidate.entity.name for candidate in self._flat]

    def are(self, ids: Sequence[str | None]) -> Array:
        """`[outcomes]`: whether it has the id that is given for its span, which may be NIL."""
        pairs = zip(self._flat, self.owners.tolist(), strict=True)
        return np.array([candidate.entity.id == ids[owner] for candidate, owner in pairs], bool)

    def vectors(self) -> Vectors:
        """`[outcomes, vector width]`: their entities' vectors, and zeros for NIL."""
        return vector.vectors_of(self.spans.subtasks, self.candidates)

    def adding(self, generated: Mapping[int, Sequence[str]]) -> "Outcomes":
        """With these ids as further candidates of these spans, if they are new and allowed."""
        candidates = list(self.candidates)
        for row, ids in generated.items():
            subtask, known = self.spans.subtasks[row], {c.entity.id for c in candidates[row]}
            new = [id for id in ids if id not in known]
            named = alias.entities(lookup := subtask.context.lookup, new)
            added = [Candidate(named[id], "generation") for id in new]
            candidates[row] = candidates[row] + alias.allowed(lookup, subtask.bounds, added)
        return replace(self, candidates=candidates)

    def withholding(self, dropped: Array, uncounted: Array, undescribed: Array) -> "Outcomes":
        """As a poorer table would give them. Each mask is `[outcomes]`, and NIL always stays."""
        masks = zip(dropped.tolist(), uncounted.tolist(), undescribed.tolist(), strict=True)
        candidates = [list[Candidate]() for _ in self.candidates]
        for c, owner, (drop, uncount, undescribe) in zip(
            self._flat, self.owners, masks, strict=True
        ):
            if c.entity is NIL_ENTITY or drop:
                continue
            if uncount:
                entity = c.entity._replace(table_count=0.0, corpus_count=0)
                c = c._replace(table_count=0.0, corpus_count=0, entity=entity)
            if undescribe and c.entity.description:
                c = c._replace(entity=c.entity._replace(description=""))
            candidates[owner].append(c)
        return replace(self, candidates=candidates)


def likely_mentions(lookup: Lookup, proposals: Array, logits: Array) -> Array:
    """`[mentions, 2]`: those of the `[proposals, 2]` that the evidence of others may draw on."""
    by_table, text = words.propose(lookup), lookup.text
    is_likely = [
        logit > 0
        or (
            by_table.get(bounds, 0) > 0.9
            and (
                len(bounds.words) > 1
                or not text.surface(*bounds).islower()
                or words.holds_terms(lookup.words)
            )
        )
        or bool(bounds.start_word and text.words[bounds.start_word - 1] == "(")
        for bounds, logit in zip(
            map(Bounds._make, proposals.tolist()), logits.tolist(), strict=True
        )
    ]
    return proposals[np.array(is_likely, bool)]
