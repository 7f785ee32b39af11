"""`Linker.match`: from a column of names, and the cells beside them, to entities."""

import re
import reprlib
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, NamedTuple, cast

from spacy.kb import KnowledgeBase
from spacy.tokens import Doc, Span
from spacy.util import minibatch
from spacy.vocab import Vocab

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.rules import always_in
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.language import ENGLISH, LANGUAGE
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE
from spacy_he2eel.inference.names import Name, Ranking, rank_entities
from spacy_he2eel.kb.keys import split_words
from spacy_he2eel.kb.processes import collection_paused
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.alignment import Aligner
from spacy_he2eel.pipeline.respelling import mended, written_out
from spacy_he2eel.pipeline.settings import Settings, Tuning

MAX_NAME_CHARS, _CONTEXT_CHARS = 1_000, 300
_BATCH_NAMES = 512
_IF_MENDED = 0.85  # Enough for a link, and never a sure one.
_LEAST_SCORE = 0.1  # Also for a model whose threshold is 0, as it leaves NIL to its own score.
# A name is no sentence, so a full stop stays with its word, and a comma needs no space.
_TOKEN = re.compile(r"\w+(?:[.&]\w+)*\.?|['’]s\b|\S")


class Query(NamedTuple):
    """A name and its context, each with its white space made single spaces."""

    name: str
    context: str


def queries_of(names: Iterable[Any], contexts: Iterable[Any] | None) -> list[tuple[Any, Query]]:
    """Each name as it was given, and what is looked up for it.

    Raises:
        He2eelError: `names` is not one column, `contexts` has another length, or `query_of` refuses
            a name.
    """
    if len(getattr(names, "shape", ())) > 1:
        raise He2eelError("match takes one column of names. Pass the others as `contexts`.")
    names = _rows(names, "match takes a list of names")
    if contexts is None:
        contexts = [None] * len(names)
    contexts = _rows(contexts, "`contexts` must have one for each name")
    if len(contexts) != len(names):
        raise He2eelError(f"There are {len(names):,} names and {len(contexts):,} contexts.")
    return [(name, query_of(name, row)) for name, row in zip(names, contexts, strict=True)]


def query_of(name: Any, context: Any) -> Query:
    """What to look up for a name, and a context that is a string, a row's cells or None.

    The cells are joined by commas and cut short. Those that repeat the name are left out.

    Raises:
        He2eelError: The name is not text or a number, or is too long, or either holds half of a
            surrogate pair.
    """
    if (text := _cell(name)) is None:
        raise He2eelError(f"a name must be a string, not {reprlib.repr(name)}")
    if len(text) > MAX_NAME_CHARS:
        raise He2eelError(
            f"the name {reprlib.repr(text)} has {len(text):,} characters, and the limit is "
            f"{MAX_NAME_CHARS:,}. Link it as a text."
        )
    cells = context.values() if isinstance(context, Mapping) else context
    is_row = isinstance(cells, Iterable) and not isinstance(cells, str | Span | Doc)
    said = map(_cell, cells if is_row else [cells])
    query = Query(text, ", ".join(cell for cell in said if cell and cell != text)[:_CONTEXT_CHARS])
    if SURROGATE.search(query.name + query.context):
        raise He2eelError(f"the name {text!r}, or its context, holds half of a surrogate pair")
    return query


def _rows(table: Any, rule: str) -> list[Any]:
    """pandas and Polars frames iterate by column, and Arrow wraps its values."""
    for method in ("to_pylist", "rows"):
        if callable(getattr(type(table), method, None)):
            return getattr(table, method)()
    if isinstance(table, str | bytes | Mapping) or not isinstance(table, Iterable):
        raise He2eelError(f"{rule}, and {reprlib.repr(table)} is no list.")
    if hasattr(type(table), "itertuples"):
        return list(cast(Any, table).itertuples(index=False))
    return list(table)


def _cell(value: Any) -> str | None:
    """None for what has no text. NaN and pandas' NA are empty, and a ticker may be a number."""
    if isinstance(value, str | Span | Doc):
        return " ".join(str(value).split())
    if isinstance(value, Number) and not isinstance(value, bool):
        return str(value).removesuffix(".0") if value == value else ""
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else None


@dataclass(frozen=True)
class NameMatcher:
    aligner: Aligner
    kb: KnowledgeBase | Store
    vocab: Vocab
    settings: Settings
    tuning: Tuning

    def match(
        self, queries: Sequence[tuple[Any, Query]], *, allow_nil: bool
    ) -> list[dict[str, Any]]:
        """Link what `queries_of` gave. A query that repeats is ranked once.

        Args:
            allow_nil: If false, each name gets its best candidate, however poor.

        Returns:
            For each query, a dict of its "text", "kb_id", "name", "score" and "candidates".
        """
        distinct = dict.fromkeys(query for _, query in queries if query.name)
        rankings, kept = dict[Query, Ranking](), max(self.settings.top_k, 1)
        for batch in minibatch(distinct, _BATCH_NAMES):
            with self.kb.unchanging() if isinstance(self.kb, Store) else nullcontext():
                ranked = self._rank(batch, allow_nil=allow_nil)
            rankings.update(zip(batch, (ranking[:kept] for ranking in ranked), strict=True))
        least = max(self.tuning.threshold_for(self.settings), _LEAST_SCORE) if allow_nil else 0
        return [self._result(name, rankings.get(query, []), least) for name, query in queries]

    def _rank(self, queries: Sequence[Query], *, allow_nil: bool) -> list[Ranking]:
        agent, calibration = self.aligner.agent, self.tuning.calibration
        vocab, names, aliases = self.vocab, [query.name for query in queries], dict[int, str]()
        if isinstance(self.kb, Store):
            vocab, vectors = Vocab(), self.aligner.vectors(self.kb)  # The user's would only grow.
            if (index := self.aligner.words(self.kb)) is not None:
                names = written_out(names, index)
            if vectors is not None:
                aliases = mended(names, vectors, agent.tokenizer)
        with collection_paused():
            said = [
                Query(aliases.get(n, names[n]), query.context) for n, query in enumerate(queries)
            ]
            docs = [self._doc(vocab, query) for query in said]
            views = self.aligner.align(docs, self.kb, split_tokens=False)
            aligned = list(map(self._name, said, (lookup for _, lookup in views)))
            rankings = rank_entities(agent, aligned, calibration)
            for row in aliases:
                rankings[row] = [(entity, _IF_MENDED * score) for entity, score in rankings[row]]
            if isinstance(self.kb, Store) and self.kb.has_rules:
                rankings = list(map(_by_the_rules, rankings, aligned, (q.name for q in queries)))
            lost = [n for n, ranking in enumerate(rankings) if not (ranking or allow_nil)]
            if lost and aligned[0].lookup.vectors is not None:
                # Some vector is always the nearest, which says little.
                by_vector = [_by_vector_alone(aligned[row]) for row in lost]
                nearest = rank_entities(agent, by_vector, calibration)
                for row, ranking in zip(lost, nearest, strict=True):
                    rankings[row] = [(entity, 0.0) for entity, _ in ranking]
        return rankings

    def _doc(self, vocab: Vocab, query: Query) -> Doc:
        text = ", ".join(filter(None, query))
        tokens = list(_TOKEN.finditer(text))
        doc = Doc(
            vocab,
            [token[0] for token in tokens],
            [text.startswith(" ", token.end()) for token in tokens],
            sent_starts=[not place for place in range(len(tokens))],
        )
        doc.user_data[LANGUAGE] = self.vocab.lang or ENGLISH
        return doc

    def _name(self, query: Query, lookup: Lookup) -> Name:
        n_words = bisect_right(lookup.text.end_chars, len(query.name))
        if types := self.settings.types_by_label.get(None):
            # The context may name anything, as the state beside a town.
            longest = self.aligner.agent.architecture.max_mention_words
            parts = [(a, b) for b in range(n_words + 1) for a in range(max(b - longest, 0), b)]
            lookup = replace(
                lookup, types={Bounds(*ends): types for ends in (*parts, (0, n_words))}
            )
        return Name(lookup, n_words)

    def _result(self, name: Any, ranking: Ranking, least: float) -> dict[str, Any]:
        entity, score = ranking[0] if ranking else (None, 0.0)
        is_nil = entity is None or score < least
        return {
            "text": name,
            "kb_id": NIL if entity is None or is_nil else entity.id,
            "name": None if entity is None or is_nil else entity.name,
            "score": 1 - score if is_nil else score,
            "candidates": [
                {"id": candidate.id, "name": candidate.name, "score": chance}
                for candidate, chance in ranking[: self.settings.top_k]
            ],
        }


def _by_the_rules(ranking: Ranking, name: Name, typed: str) -> Ranking:
    """`name` may have been respelt, and rules are about what was `typed`."""
    store, (lookup, n_words) = name.lookup.store, name
    assert store is not None
    if n_words and (said := lookup.text.surface(0, n_words)) != typed:
        place = typed, 0, len(typed)
        ranking = [pair for pair in ranking if not store.rule_against(pair[0].id, *place, said)]
    for bounds, entity, _ in always_in(lookup):
        if bounds.end_word <= n_words and (words := lookup.text.surface(*bounds)) in typed:
            # A name gets one entity, and a rule on "Oslo" leaves "Kelvara Air, Oslo" open.
            rest = f" {' '.join(split_words(typed.replace(words, ' ')))} "
            aliases = (
                store.aliases_of(ranking[0][0].id) if ranking and ranking[0][0] != entity else []
            )
            if not any(f" {' '.join(own)} " in rest for own in map(split_words, aliases) if own):
                return [(entity, 1.0)]
    return ranking


def _by_vector_alone(name: Name) -> Name:
    return name._replace(lookup=name.lookup.by_vectors())
