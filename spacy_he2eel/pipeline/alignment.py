"""Between a Doc and an episode: the one place where tokens, characters and words are converted."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np
from spacy.tokens import Doc, Span

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.casing import calm_capitals, shape_of
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.gold import Gold, GoldMention
from spacy_he2eel.episode.lookup import Lookup
from spacy_he2eel.episode.state import NIL_ENTITY
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.windows import plan_windows

UNTYPED = "ENTITY"
# For the starter's training Docs: the `user_data` key of a KB to use in place of the component's,
# and the span group of links that do not say whether their words should be found as a mention.
OWN_KB, GIVEN_LINKS = "he2eel_kb", "he2eel_given"
_MISSING_IOB = 0


class AlignedDoc:
    def __init__(self, doc: Doc, agent: Agent, window_spans: Sequence[Span]) -> None:
        self.doc = doc
        tokens = [token for token in doc if not token.is_space]
        self._token_indices = [token.i for token in tokens]
        chars, words = doc.text, [token.text for token in tokens]
        after_space = [not token.idx or chars[token.idx - 1].isspace() for token in tokens]
        # A word may take a quarter of a window at most, or a tiny encoder could not hold it.
        longest = max(agent.frame.plain_pieces // 4, 1)
        pieces = [p[:longest] for p in agent.tokenizer.words(calm_capitals(words), after_space)]
        windows = plan_windows(
            [len(word) for word in pieces],
            (self.bounds(span).words for span in window_spans),
            max_pieces=agent.frame.plain_pieces,
            max_mention_words=agent.architecture.max_mention_words,
        )
        self.text = Text(
            chars,
            start_chars=[token.idx for token in tokens],
            end_chars=[token.idx + len(token) for token in tokens],
            pieces=pieces,
            shapes=[shape_of(word) for word in words],
            windows=windows,
        )

    def bounds(self, span: Span) -> Bounds:
        """The words of a span of this Doc. A span of white space has none."""
        return Bounds(*(bisect_left(self._token_indices, i) for i in (span.start, span.end)))

    def span(self, bounds: Bounds, label: str = "", kb_id: str = "") -> Span:
        start, last = (
            self._token_indices[bounds.start_word],
            self._token_indices[bounds.end_word - 1],
        )
        return Span(self.doc, start, last + 1, label=label, kb_id=kb_id)

    def gold(self, reference: Doc, lookup: Lookup, problems: Counter[str]) -> Gold:
        """The reference's labels on these words, by characters. Tallies what it cannot use."""
        text = self.text
        annotated = np.ones(len(text), dtype=bool)
        for token in reference:
            if token.ent_iob == _MISSING_IOB and not token.is_space:
                annotated[self._touching(token.idx, token.idx + len(token)).words] = False
        ents = {}
        for ent in (*reference.ents, *reference.spans.get(GIVEN_LINKS, ())):
            bounds = self._touching(ent.start_char, ent.end_char)
            if not bounds.words or text.surface(*bounds) != ent.text.strip():
                problems["start or end inside a token, and are not trained on"] += 1
                annotated[bounds.words] = False
            else:
                ents[bounds] = ent
        entities = lookup.linked_entities({bounds: ent.kb_id_ for bounds, ent in ents.items()})
        mentions = {}
        for bounds, ent in ents.items():
            entity = NIL_ENTITY if ent.kb_id_ == NIL else entities.get(bounds)
            if ent.kb_id_ and entity is None:
                problems["have an id that is not in the KB, and teach only where a mention is"] += 1
            label = None if ent.label_ == UNTYPED else ent.label_
            mentions[bounds] = GoldMention(entity, label)
        return Gold(mentions, annotated)

    def _touching(self, start_char: int, end_char: int) -> Bounds:
        text = self.text
        return Bounds(
            bisect_right(text.end_chars, start_char), bisect_left(text.start_chars, end_char)
        )
