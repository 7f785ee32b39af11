"""The dictionary baseline: the longest alias that matches, linked to its commonest entity."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.scorer import PRFScore
from spacy.tokens import Doc

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.text import stream_safe
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.verdicts import can_judge
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.reader import AliasRow
from spacy_he2eel.kb.store import Store
from spacy_he2eel.tokenizing import make_doc

_MAX_TOKENS = 15
_SHORT_ALIAS_CHARS = 3
_CORPUS_WEIGHTS = (1, 10, 1000)
_MIN_COUNTS = (0, 1, 2, 3, 5, 10, 20, 50, 100, 1000)


def _keeps_acronym(text: str, alias: str) -> bool:
    is_acronym = alias.isupper() or len(alias) <= _SHORT_ALIAS_CHARS
    return not is_acronym or text == alias


def _same_edges(text: str, alias: str) -> bool:
    """Keys drop punctuation, so "Paris ," would be a longer match than "Paris"."""
    return all(text[edge].isalnum() or text[edge] == alias[edge] for edge in (0, -1))


# Whether a text matches an alias that has its key, strictest first.
_MATCHING: dict[str, Callable[[str, str], bool]] = {
    "exact": lambda text, alias: text == alias,
    "exact_or_upper": lambda text, alias: text in (alias, alias.upper()),
    "folded_except_acronyms": lambda text, alias: (
        text.casefold() == alias.casefold() and _keeps_acronym(text, alias)
    ),
    "folded": lambda text, alias: text.casefold() == alias.casefold(),
    "key_except_acronyms": lambda text, alias: (
        _same_edges(text, alias) and _keeps_acronym(text, alias)
    ),
}


class Settings(NamedTuple):
    """An entity's count is its rows' weight, with `corpus_weight` for each corpus mention."""

    matching: str
    corpus_weight: int
    capitalised_only: bool
    min_count: int


class _Match(NamedTuple):
    start_char: int
    end_char: int
    text: str


def run_baseline(
    store: Store, nlp: Language, *, dev: Iterable[Doc], data: Iterable[Doc]
) -> dict[str, Any]:
    """Choose the settings with the best InKB micro-F1 on `dev`, then score `data` with them."""
    dev_set = MatchedCorpus(store, nlp, dev)
    if not any(dev_set.gold):
        raise He2eelError("The dev data has no links to tune on: its spans need a kb_id.")
    best = dev_set.best_settings()
    return {
        "settings": best._asdict(),
        "dev": dev_set.score(best),
        "data": MatchedCorpus(store, nlp, data).score(best),
    }


class MatchedCorpus:
    """Looks every span up once, so that trying a setting costs no query."""

    def __init__(self, store: Store, nlp: Language, docs: Iterable[Doc]) -> None:
        self.gold: list[set[tuple[int, int, str]]] = []
        self._judges: list[Callable[[int, int, str], bool]] = []
        self._matches: list[list[_Match]] = []
        self._rows: dict[str, list[AliasRow]] = {}
        self._top_entities = cache(self._find_top_entities)
        for doc in docs:
            links = (ent for ent in doc.ents if ent.kb_id_ not in (NIL, ""))
            self.gold.append({(ent.start_char, ent.end_char, ent.kb_id_) for ent in links})
            self._judges.append(can_judge(doc))
            # Tokenize afresh: the gold Doc's tokens were split at its mentions.
            keys = {span: alias_key(span.text) for span in _spans(make_doc(nlp, doc.text))}
            known = store.alias_totals(set(keys.values()))
            self._matches.append([span for span, key in keys.items() if key in known])
            for span in self._matches[-1]:
                if span.text not in self._rows:
                    self._rows[span.text] = store.match(keys[span], -1)

    def best_settings(self) -> Settings:
        """The settings, of a fixed grid, with the highest F1 on this corpus."""
        grid = product(_MATCHING, _CORPUS_WEIGHTS, (False, True), _MIN_COUNTS)
        return max((Settings(*values) for values in grid), key=lambda s: self.score(s)["f1"])

    def score(self, settings: Settings) -> dict[str, float]:
        """The dictionary's "precision", "recall" and "f1" with these settings, from 0 to 1."""
        score = PRFScore()
        for links, gold, judges in zip(self.links(settings), self.gold, self._judges, strict=True):
            score.score_set({link for link in links if judges(*link)}, gold)
        return {"precision": score.precision, "recall": score.recall, "f1": score.fscore}

    def links(self, settings: Settings) -> list[set[tuple[int, int, str]]]:
        """Each Doc's links with these settings, as (start character, end character, id)."""
        top_entities = self._top_entities(settings.matching, settings.corpus_weight)
        dictionary = {
            text: entity_id
            for text, (entity_id, count) in top_entities.items()
            if count >= settings.min_count
            and (text != text.lower() or not settings.capitalised_only)
        }
        return [set(_longest_links(matches, dictionary)) for matches in self._matches]

    def _find_top_entities(self, matching: str, corpus_weight: int) -> dict[str, tuple[str, float]]:
        top_entities = {}
        for text, rows in self._rows.items():
            counts: dict[str, float] = defaultdict(float)
            for row in rows:
                if _MATCHING[matching](text, row.alias):
                    counts[row.entity_id] += (
                        row.table_count + row.prior + corpus_weight * row.corpus_count
                    )
            if counts:
                top_entities[text] = max(counts.items(), key=lambda item: item[1])
        return top_entities


def _spans(doc: Doc) -> Iterator[_Match]:
    """Runs of tokens, left to right and longest first. A lone stop word is none, but "US" is."""
    text = stream_safe(doc.text)
    tokens = [token for token in doc if not token.is_space]
    end_chars = [token.idx + len(token) for token in tokens]
    for index, first in enumerate(tokens):
        is_stop_word = first.is_stop and not (first.is_upper and len(first) > 1)
        for end_char in reversed(end_chars[index + is_stop_word : index + _MAX_TOKENS]):
            yield _Match(first.idx, end_char, text[first.idx : end_char])


def _longest_links(
    matches: list[_Match], dictionary: dict[str, str]
) -> Iterator[tuple[int, int, str]]:
    free_from = 0
    for start_char, end_char, text in matches:
        if start_char >= free_from and text in dictionary:
            free_from = end_char
            yield start_char, end_char, dictionary[text]
