"""The mentions and links of a batch's documents, which each span's candidates and evidence draw on.

A form is the words of a span in one document. Spans of one form are taken to mean the same.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from spacy_he2eel.candidates.found import of_spans
from spacy_he2eel.candidates.lookup import Lookup, Words
from spacy_he2eel.candidates.matching import matches
from spacy_he2eel.candidates.rules import obeying
from spacy_he2eel.candidates.scope import Scope, Surfaces
from spacy_he2eel.episode.acronyms import MAX_SHORT_WORDS
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.kb.arrays import Array, Bags, grouped, look_up, paired

_Kept = TypeVar("_Kept")
_MAX_FULLER_FORMS = 4


class Document(NamedTuple):
    """One state of a text, with the spans that the evidence of any other may draw on."""

    lookup: Lookup
    state: State
    mentions: Array  # [mentions, 2]: the start and end words of those known or suspected
    proposals: Array  # [proposals, 2]: all that the high-level policy offers, linked now or not
    logits: Array  # [proposals]: its logits. Infinite for a given mention.


class Links(NamedTuple):
    """The links made so far, in order of form and then as they were made. Each is `[links]`."""

    forms: Array
    linked: Array  # The entity's place in `Context.linked`, or -1 for NIL.


class Linked(NamedTuple):
    """Each document's distinct linked entities. The arrays are `[entities]`."""

    documents: Array
    numbers: Array
    entities: list[Entity]


class Context:
    """Documents that share a table. The forms of their mentions, links included, come first.

    Args:
        documents: Each with at least one span.
        owners: `[spans]`: the document of each span that is to be linked.
        bounds: `[spans, 2]`

    Attributes:
        forms: The number of each (document, words).
        n_mentioned: How many forms are those of mentions.
        form_documents: `[mentioned forms]`
        form_starts: `[mentioned forms]`: the word at which each first stands.
        matches: `[candidates]` of `FOUND`, whose "span" is a mentioned form.
        matched_spans: The spans, with their `[candidates]` of `FOUND`.
        definitions: What a form that is an abbreviation in brackets stands for.
    """

    def __init__(self, documents: Sequence[Document], owners: Array, bounds: Array) -> None:
        self.documents, self.scope = documents, Scope([d.lookup for d in documents])
        self.forms, self.definitions = dict[tuple[int, Words], int](), dict[int, int]()
        self._containing = defaultdict[tuple[int, str], list[Words]](list)
        self._kept: dict[Any, Any] = {}
        firsts = [first for row in range(len(documents)) for first in self._read_mentions(row)]
        self.n_mentioned, table = len(firsts), np.array(firsts, np.int64).reshape(-1, 3)
        self.form_documents, self.form_starts = table[:, 0], table[:, 1]
        # Most mentions are among the spans, so the two are matched together.
        owners, bounds = (
            np.concatenate([table[:, 0], owners]),
            np.concatenate([table[:, 1:], bounds]),
        )
        both = Surfaces.of(self.scope, owners, bounds)
        found, spans = matches(both), np.arange(self.n_mentioned, len(both))
        self.matches = found[: found["span"].searchsorted(self.n_mentioned)]
        own = both.take(spans)
        self.matched_spans = own, obeying(own, of_spans(found, spans))
        self.links, self.linked = self._read_links()

    def once(self, compute: Callable[["Context"], _Kept]) -> _Kept:
        """The function's result, which is kept: a long document takes many batches of spans."""
        if compute not in self._kept:
            self._kept[compute] = compute(self)
        return self._kept[compute]

    def mentioned(self, document: int, words: Words) -> int:
        """The form of these words, or -1 if they are no mention's in the document."""
        form = self.forms.get((document, words), -1)
        return form if form < self.n_mentioned else -1

    def fuller_forms(self, document: int, words: Words) -> list[int]:
        """The definition of a form, and the mentions that contain its words."""
        holders = (self._containing.get((document, word), []) for word in words)
        rarest = min(holders, key=len, default=[])
        longer = (form for form in rarest if form != words and set(words) <= set(form))
        fuller = [self.forms[document, form] for form in islice(longer, _MAX_FULLER_FORMS)]
        defined = self.definitions.get(self.forms[document, words])
        return fuller if defined is None else [defined, *fuller]

    @cached_property
    def proposals(self) -> tuple[Array, Array, Array]:
        """`[proposals]` documents, `[proposals, 2]` bounds and `[proposals]` logits."""
        sizes = [len(document.logits) for document in self.documents]
        return (
            np.arange(len(sizes)).repeat(sizes),
            np.concatenate([document.proposals for document in self.documents]).astype(np.int64),
            np.concatenate([document.logits for document in self.documents]).astype(np.float64),
        )

    def _read_mentions(self, row: int) -> list[tuple[int, int, int]]:
        """Numbers a document's forms. Returns the document and bounds of each one's first."""
        lookup, state, known, *_ = self.documents[row]
        text, firsts, forms = state.text, [], dict[tuple[int, int], int]()
        mentions = [*map(tuple, known.tolist()), *(x.bounds for x in state.links.values())]
        defined = _with_long_forms(lookup) if lookup.reads_forms else {}
        for start, end in sorted([*mentions, *defined, *defined.values()]):
            if (key := (row, lookup.form(start, end))) not in self.forms:
                self.forms[key] = len(self.forms)
                firsts.append((row, start, end))
                for word in set(key[1]):
                    self._containing[row, word].append(key[1])
            forms[start, end] = self.forms[key]
        self.definitions |= _definitions(text, forms)
        self.definitions |= {forms[short]: forms[full] for short, full in defined.items()}
        return firsts

    def _read_links(self) -> tuple[Links, Linked]:
        places, entities, links = dict[tuple[int, str], int](), dict[int, Entity](), []
        for row, (lookup, state, *_) in enumerate(self.documents):
            for bounds, entity, *_ in state.links.values():
                place = -1
                if entity.id != NIL:
                    entities[place := places.setdefault((row, entity.id), len(places))] = entity
                links.append((self.forms[row, lookup.form(*bounds)], place))
        links.sort(key=lambda link: link[0])
        documents, linked = np.array([row for row, _ in places], np.int64), list(entities.values())
        return (
            Links(*np.array(links, np.int64).reshape(-1, 2).T),
            Linked(documents, self.scope.numbers_of(linked), linked),
        )


@dataclass(frozen=True, eq=False)
class InContext:
    """Spans of one context, each with what its words match."""

    context: Context
    surfaces: Surfaces
    forms: Array  # [spans]
    fuller_forms: Bags  # [spans]: its definition, and the mentions that contain its words
    logits: Array  # [spans]: the high-level policy's, and infinity for a given one
    matches: Array  # [candidates] of `FOUND`

    @classmethod
    def of(cls, context: Context) -> Self:
        """All of the context's spans."""
        surfaces, found = context.matched_spans
        documents, bounds = surfaces.documents, surfaces.bounds
        firsts, groups = grouped(paired(documents, surfaces.strings.codes))
        lookups, places = context.scope.lookups, np.c_[documents, bounds][firsts].tolist()
        keys = [(row, lookups[row].form(start, end)) for row, start, end in places]
        forms = np.array([context.forms.setdefault(key, len(context.forms)) for key in keys])
        fuller = Bags.of_lists([context.fuller_forms(*key) for key in keys])
        logits = _logits(context, documents, bounds)
        return cls(context, surfaces, forms[groups], fuller.take(groups), logits, found)

    def __len__(self) -> int:
        return len(self.forms)

    @property
    def scope(self) -> Scope:
        """The table, as the context's documents see it."""
        return self.context.scope

    @property
    def documents(self) -> Array:
        """`[spans]`: each one's place among the context's documents."""
        return self.surfaces.documents

    def take(self, rows: Array) -> "InContext":
        """These `[rows]`."""
        columns = self.forms[rows], self.fuller_forms.take(rows), self.logits[rows]
        return InContext(
            self.context, self.surfaces.take(rows), *columns, of_spans(self.matches, rows)
        )


def _logits(context: Context, documents: Array, bounds: Array) -> Array:
    """`[spans]`: of the proposals at `[spans, 2]` bounds, and infinity where there is none."""
    firsts = np.cumsum([0, *(len(document.state.text) for document in context.documents)])
    owners, proposals, logits = context.proposals
    keys = paired(firsts[owners] + proposals[:, 0], proposals[:, 1])
    order, wanted = keys.argsort(), paired(firsts[documents] + bounds[:, 0], bounds[:, 1])
    return np.append(np.inf, logits)[look_up(keys[order], order + 1, wanted)]


def _with_long_forms(lookup: Lookup) -> dict[Bounds, Bounds]:
    """The first place of each acronym that the text defines, and what it stands for."""
    if (found := lookup.text_cache.get("long forms")) is None:
        words, left = lookup.text.words, dict(lookup.text.long_forms)
        found = lookup.text_cache["long forms"] = {}
        for start in range(len(words) if left else 0):
            for end in range(start + 1, min(start + MAX_SHORT_WORDS, len(words)) + 1):
                if full := left.pop("".join(words[start:end]), None):
                    found[Bounds(start, end)] = full
    return found


def _definitions(text: Text, forms: Mapping[tuple[int, int], int]) -> dict[int, int]:
    """Of a document's mentions, which are in order."""
    by_end = {end: form for (_, end), form in reversed(list(forms.items()))}  # The longest.
    definitions: dict[int, int] = {}
    for (start, end), form in forms.items():
        if start - 1 in by_end and text.words[start - 1] == "(":
            # Its capitals tell "Norvik Air (NVA)" from "Ada Lund (Norway)".
            surface = text.surface(start, end)
            if 2 * sum(map(str.isupper, surface)) >= sum(map(str.isalpha, surface)):
                definitions.setdefault(form, by_end[start - 1])
    return definitions
