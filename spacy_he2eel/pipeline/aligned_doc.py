"""A Doc as the steps see it: its words, passages and windows."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial

import numpy as np
from spacy.attrs import IDX, IS_SPACE, LENGTH
from spacy.tokens import Doc, Span

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.language import ENGLISH, LANGUAGE
from spacy_he2eel.episode.lines import passage_starts
from spacy_he2eel.episode.text import (
    Bounds,
    Text,
    respell_capitals,
    shape_of,
    stream_safe,
    without_long_tails,
)
from spacy_he2eel.episode.windows import plan_windows
from spacy_he2eel.episode.words import words_in
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.splitting import can_split

_WORDS_BESIDE_A_BREAK, _LONGEST_WRAPPED_NAME = 4, 200


class AlignedDoc:
    """Converts between the Doc's tokens and the words that the agent reads.

    Args:
        window_spans: The span getter's.
        store: The KB, whose names may be wrapped over a line.
        split_tokens: Whether a word may be a part of a token.
    """

    def __init__(
        self,
        doc: Doc,
        agent: Agent,
        window_spans: Sequence[Span],
        *,
        store: Store | None = None,
        split_tokens: bool = False,
    ) -> None:
        self.doc, architecture = doc, agent.architecture
        language = doc.user_data.get(LANGUAGE) or doc.lang_ or ENGLISH
        offsets, lengths, is_space = doc.to_array([IDX, LENGTH, IS_SPACE]).T
        self._tokens = np.flatnonzero(is_space == 0).tolist()  # Each word's.
        starts, ends = (column[is_space == 0].tolist() for column in (offsets, offsets + lengths))
        chars, breaks = stream_safe(doc.text), list[int]()
        if architecture.segments_text:
            if split_tokens and can_split(doc):
                self._tokens, starts, ends = _words_of_tokens(
                    chars, self._tokens, starts, ends, doc.lang_
                )
            is_in_name = partial(_is_in_name, store, chars, starts, ends)
            breaks = passage_starts(chars, starts, ends, is_in_name)
        words = [chars[start:end] for start, end in zip(starts, ends, strict=True)]
        after_space = [not start or chars[start - 1].isspace() for start in starts]
        # A word may take a quarter of a window at most, or a tiny encoder could not hold it.
        longest = max(agent.frame.plain_pieces // 4, 1)
        pieces = [p[:longest] for p in agent.tokenizer.words(respell_capitals(words), after_space)]
        windows = plan_windows(
            [len(word) for word in pieces],
            (self.bounds(span).words for span in window_spans),
            max_pieces=agent.frame.plain_pieces,
            max_mention_words=architecture.max_mention_words,
            breaks=breaks,
        )
        self.text = Text(
            without_long_tails(chars, starts, ends),
            start_chars=starts,
            end_chars=ends,
            pieces=pieces,
            shapes=[shape_of(word) for word in words],
            windows=windows,
            breaks=breaks,
            language=language,
        )

    def bounds(self, span: Span) -> Bounds:
        """The words of a span of this Doc. A span of white space has none."""
        return Bounds(*(bisect_left(self._tokens, i) for i in (span.start, span.end)))

    def span(self, bounds: Bounds) -> Span:
        """The Doc's span of these words, or one of a new Doc if they are only part of a token."""
        first, last = self._tokens[bounds.start_word], self._tokens[bounds.end_word - 1]
        if (bisect_left(self._tokens, first), bisect_right(self._tokens, last)) == bounds:
            return Span(self.doc, first, last + 1)
        return Doc(self.doc.vocab, [self.text.surface(*bounds)], [False])[:]

    def rewritten(self, words: Sequence[str]) -> Doc:
        """A Doc with a token for each of these words, which take the place of ours."""
        text, tokens, spaces = self.text, list[str](), list[bool]()
        stops = [*text.start_chars[1:], len(text.chars)]
        for word, end, stop in zip(words, text.end_chars, stops, strict=False):
            is_plain = (gap := text.chars[end:stop]) in ("", " ")
            tokens += [word] if is_plain else [word, gap]
            spaces += [bool(gap)] if is_plain else [False, False]
        return Doc(self.doc.vocab, tokens, spaces, user_data={LANGUAGE: text.language})


def _words_of_tokens(
    chars: str, tokens: list[int], starts: list[int], ends: list[int], tokenized_as: str
) -> tuple[list[int], list[int], list[int]]:
    """From the tokens and their offsets, each word's token and its own offsets."""
    words = list[tuple[int, int, int]]()
    for token, start, end in zip(tokens, starts, ends, strict=True):
        if end - start == 1 or ((own := chars[start:end]).isalnum() and own.isascii()):
            words.append((token, start, end))
        else:
            words += [(token, start + a, start + b) for a, b in words_in(own, tokenized_as)]
    owners, starts, ends = ([word[column] for word in words] for column in range(3))
    return owners, starts, ends


def _is_in_name(
    store: Store | None, chars: str, starts: list[int], ends: list[int], word: int
) -> bool:
    """Whether an alias has words on both sides of this word's start."""
    if store is None:
        return False
    reach, here = _WORDS_BESIDE_A_BREAK, starts[word]
    heads, tails = (
        [key for a, b in parts if b - a < _LONGEST_WRAPPED_NAME and (key := alias_key(chars[a:b]))]
        for parts in (
            [(start, here) for start in starts[max(word - reach, 0) : word]],
            [(here, end) for end in ends[word : word + reach]],
        )
    )
    keys = hash_strings([head + tail for head in heads for tail in tails])
    return len(store.table.rows_under(keys[store.table.may_have_key(keys)])[1]) > 0
