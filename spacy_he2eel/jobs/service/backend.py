"""The pipeline's side of the service: each method answers a batch, with plain data."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

from spacy.language import Language

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.formats.outputs.linked import Target, linked, rounded
from spacy_he2eel.formats.texts import Record
from spacy_he2eel.jobs.service.overview import Overview
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.rules import Rule
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.why.inquiry import Question, find_mention
from spacy_he2eel.tokenizing import make_doc

# The second is for words that are few and huge, as blocks of Base64 are.
_MAX_VOCAB_STRINGS, _MAX_CHARS_INTO_VOCAB = 200_000, 20_000_000
_ALIASES_COMPLETED, MAX_FRAGMENTS = 500, 50_000


class Text(NamedTuple):
    text: str
    explain: bool = False

    @property
    def n_chars(self) -> int:
        """The text's length, as a measure of its work."""
        return len(self.text)


class Options(NamedTuple):
    """Those that hold for a whole call of `Linker.match`."""

    allow_nil: bool = True
    types: tuple[str, ...] | None = None
    top_k: int | None = None


class Name(NamedTuple):
    name: str
    context: Any = None
    options: Options = Options()

    @property
    def n_chars(self) -> int:
        """The length of the name and its context, as a measure of their work."""
        return len(self.name) + len(str(self.context or ""))


class Asked(NamedTuple):
    """A `mention` takes the place of the question's offsets."""

    text: str
    mention: str | None
    question: Question

    @property
    def n_chars(self) -> int:
        """The text's length, as a measure of its work."""
        return len(self.text)


class Described(NamedTuple):
    """An entity, as its page shows it."""

    entity: Entity
    aliases: Sequence[str] = ()
    rules: Sequence[Rule] = ()


class Backend:
    def __init__(self, nlp: Language, linker: Linker, url_template: str | None = None) -> None:
        """Does all that the first request would otherwise wait for."""
        self._nlp, self._linker, kb = nlp, linker, linker.kb
        self._store = kb.store if isinstance(kb, DiskKB) else None
        self.url_template = url_template or linker.url_template
        self.max_chars = nlp.max_length
        self.type_names = [] if self._store is None else self._store.type_names()
        self._folded_types = set(map(str.casefold, self.type_names))
        self._n_chars_linked = 0
        self.overview = Overview() if self._store is None else Overview.of(self._store)
        linker.entity_vectors()
        self.threshold = linker.tuning.threshold_for(linker.settings)  # It comes with the weights.
        self.link([Text("Acme Corporation is ready.")])

    def link(self, texts: list[Text]) -> list[Record]:
        """A record for each text, as a line of `he2eel link` has it."""
        records = []
        self._n_chars_linked += sum(text.n_chars for text in texts)
        with self._bounded_vocab():
            docs = list(self._nlp.pipe([make_doc(self._nlp, text) for text, _ in texts]))
            asked = [doc for doc, text in zip(docs, texts, strict=True) if text.explain]
            decisions = dict(zip(asked, self._linker.explain_all(asked), strict=True))
            for (text, explain), doc in zip(texts, docs, strict=True):
                target = Target(None, None, explain, self._linker.settings.spans_key)
                records.append(linked({"text": text}, doc, decisions.get(doc, []), target).record)
        return records

    def why(self, asked: list[Asked]) -> list[Record]:
        """What `Linker.why` gives for each question, rounded."""
        self._n_chars_linked += sum(one.n_chars for one in asked)
        answers = list[Record]()
        with self._bounded_vocab():
            for text, mention, question in asked:
                if mention is not None:
                    question = Question(*find_mention(text, mention), question.kb_id)
                answers += self._linker.answer(self._nlp(make_doc(self._nlp, text)), [question])
        return rounded(answers)

    def match(self, names: list[Name]) -> list[Record]:
        """What `Linker.match` gives for each name with its own options, in order and rounded."""
        places, matches = defaultdict(list), dict[int, Record]()
        for place, name in enumerate(names):
            places[name.options].append(place)
        with self._bounded_vocab():
            for (allow_nil, types, top_k), alike in places.items():
                found = self._linker.match(
                    [names[place].name for place in alike],
                    contexts=[names[place].context for place in alike],
                    allow_nil=allow_nil,
                    types=None if types is None else list(types),
                    top_k=top_k,
                )
                matches.update(zip(alike, rounded(found), strict=True))
        return [matches[place] for place in range(len(names))]

    def match_entities(self, names: list[Name]) -> list[tuple[Record, list[Entity]]]:
        """Each match, with the entities that are its candidates."""
        matches = self.match(names)
        known = self._entities([c["id"] for match in matches for c in match["candidates"]])
        return [
            (match, [known.get(c["id"], Entity(c["id"], c["name"])) for c in match["candidates"]])
            for match in matches
        ]

    def complete(self, prefixes: list[Text]) -> list[list[Entity]]:
        """For each, the entity with that id, and then those with an alias that starts so."""
        if (store := self._store) is None:
            return [[] for _ in prefixes]
        ids = [[p, *store.ids_by_key_start(alias_key(p), _ALIASES_COMPLETED)] for p, _ in prefixes]
        known = store.entities(chain(*ids))
        return [[known[id] for id in own if id in known] for own in ids]

    def describe(self, ids: list[Text]) -> list[Described | None]:
        """The entity with each id, or None if it is unknown or the KB is no `DiskKB`."""
        if (store := self._store) is None:
            return [None] * len(ids)
        known = store.entities(id for id, _ in ids)
        return [
            Described(known[id], store.aliases_of(id), store.rules_of(id)) if id in known else None
            for id, _ in ids
        ]

    def starting_with(self, starts: list[Text]) -> list[list[Entity]]:
        """For each, the first entities whose id starts so."""
        if (store := self._store) is None:
            return [[] for _ in starts]
        found = (store.ids_starting(start, MAX_FRAGMENTS) for start, _ in starts)
        return [list(store.entities(ids).values()) for ids in found]

    def has_type(self, name: str) -> bool:
        """Whether the KB has a type of this name, whatever its case."""
        return name.casefold() in self._folded_types

    @property
    def can_look_up(self) -> bool:
        """Whether the KB can be asked for an id, which a user's own class of KB cannot."""
        return self._store is not None

    def _entities(self, ids: list[str]) -> dict[str, Entity]:
        return {} if self._store is None else self._store.entities(ids)

    def _bounded_vocab(self) -> AbstractContextManager[object]:
        """A memory zone makes each word anew, so the first words, the common ones, are kept."""
        vocab: Any = self._nlp.vocab
        is_full = (
            len(vocab.strings) >= _MAX_VOCAB_STRINGS or self._n_chars_linked > _MAX_CHARS_INTO_VOCAB
        )
        # A paused text may be in a zone, and the end of another would free its words.
        return self._nlp.memory_zone() if is_full and not vocab.in_memory_zone else nullcontext()
