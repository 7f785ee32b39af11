"""Properties of offsets, windows and markup."""

from collections import Counter
from itertools import pairwise

import pytest
import spacy
import tiny
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc, Span
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import Frame, Link, Marker, State, mark_up
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.windows import plan_windows
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.aligned_doc import AlignedDoc
from spacy_he2eel.pipeline.alignment import Aligner
from spacy_he2eel.pipeline.gold import labelled_text

TRAPS = ["</s>", "<s>", "[SEP]", "[CLS]", "[PAD]", "<pad>", "[Norvik](Café Lumo)", "x" * 90]
ODDITIES = [" ", "  ", "\r\n", "\u00a0", "\u200b", "Cafe\u0301", "🏦", "NORVIK BANK", "Norvik"]
strings = st.lists(
    st.sampled_from(TRAPS + ODDITIES) | st.text(st.characters(codec="utf-8"), max_size=6),
    max_size=30,
).map("".join)
piece_counts = st.lists(st.integers(1, 5), max_size=120)


@pytest.fixture(scope="module", params=["bert", "longformer"])
def blank(request):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config=tiny.linker_config(request.getfixturevalue(request.param), None))
    nlp.initialize()
    return nlp


def align(nlp, string):
    doc = nlp.make_doc(string)
    return AlignedDoc(doc, nlp.get_pipe("he2eel").agent, [doc[:]])


@given(strings)
def test_words_tokens_and_characters_agree(blank, string):
    aligned = align(blank, string)
    text, tokens = aligned.text, [token for token in aligned.doc if not token.is_space]
    assert text.chars == aligned.doc.text == string
    assert len(text) == len(tokens)
    for start in range(len(text)):
        for end in range(start + 1, min(start + 3, len(text)) + 1):
            span = aligned.span(Bounds(start, end))
            assert (span[0].i, span[-1].i) == (tokens[start].i, tokens[end - 1].i)
            assert span.text == text.surface(start, end)
            assert aligned.bounds(span) == (start, end)


@given(strings.filter(str.strip), st.data())
def test_a_gold_mention_keeps_its_characters_or_is_reported(blank, string, data):
    aligned, problems = align(blank, string), Counter()
    reference = Doc(blank.vocab, words=list(string), spaces=[False] * len(string))
    start = data.draw(st.integers(0, len(string) - 1))
    end = data.draw(st.integers(start + 1, len(string)))
    reference.ents = [Span(reference, start, end, "ORG", kb_id=NIL)]
    aligner = Aligner(blank.get_pipe("he2eel").agent, lambda docs: [[docs[0][:]]], "aliases")
    example = Example(aligned.doc, reference)
    gold = labelled_text(
        aligner, example, Store(), reference.ents, problems, split_tokens=False
    ).gold

    mention = string[start:end]
    first, last = start + len(mention) - len(mention.lstrip()), start + len(mention.rstrip())
    on_tokens = mention.strip() and aligned.doc.char_span(first, last) is not None
    spans = map(aligned.span, gold.mentions)
    assert [(s.start_char, s.end_char) for s in spans] == ([(first, last)] if on_tokens else [])
    assert problems.total() == (not on_tokens)


@given(strings)
def test_text_cannot_produce_a_marker_or_a_special_piece(blank, string):
    text, frame = align(blank, string).text, blank.get_pipe("he2eel").agent.frame
    for window in text.windows:
        markup = mark_up(State(text), window, frame)
        words = markup.pieces[markup.first_pieces[0] : markup.last_pieces[-1] + 1]
        assert len(words) >= len(window.words)
        assert min(markup.pieces) >= 0
        assert not set(words) & {0, *frame.opening, *frame.closing}
        assert len(markup.pieces) <= frame.capacity


@given(piece_counts, st.integers(5, 40), st.integers(1, 8), st.data())
def test_windows_fit_the_encoder_and_own_each_word_once(counts, max_pieces, max_words, data):
    ends = st.integers(0, len(counts))
    proposed = data.draw(st.lists(st.builds(range, ends, ends), max_size=6))
    windows = plan_windows(counts, proposed, max_pieces=max_pieces, max_mention_words=max_words)
    assert [word for window in windows for word in window.owned] == list(range(len(counts)))
    for words, owned in windows:
        assert words.start <= owned.start < owned.stop <= words.stop
        assert sum(counts[word] for word in words) <= max_pieces


@given(piece_counts, st.integers(1, 6), st.integers(0, 30), st.integers(1, 40), st.integers(0, 20))
def test_each_span_fits_the_window_that_owns_its_first_word(
    counts, max_words, spare_pieces, stride, spare_overlap
):
    # Any window has room for two mentions, and the proposed ones overlap by enough for one.
    n_words, length = len(counts), stride + max_words - 1 + spare_overlap
    proposed = [range(start, min(start + length, n_words)) for start in range(0, n_words, stride)]
    windows = plan_windows(
        counts, proposed, max_pieces=10 * max_words + spare_pieces, max_mention_words=max_words
    )
    for words, owned in windows:
        assert min(owned[-1] + max_words, n_words) <= words.stop


@st.composite
def states(draw, frame):
    """Every piece differs: those of words are below 1,000 and those of names above."""
    counts = draw(st.lists(st.integers(1, 5), min_size=1, max_size=60))
    pieces = [tuple(range(10 + 5 * word, 10 + 5 * word + n)) for word, n in enumerate(counts)]
    windows = plan_windows(counts, (), max_pieces=frame.plain_pieces, max_mention_words=3)
    text = Text("", (), (), pieces, [0] * len(counts), windows)
    cuts = sorted(draw(st.sets(st.integers(0, len(counts)), min_size=2)))
    links = [
        Link(Bounds(start, end), Entity(str(start), ""), tuple(range(first, first + length)))
        for start, end in pairwise(cuts)
        for first, length in [(1000 + 30 * start, draw(st.integers(-3, 24)))]
        if length >= 0
    ]
    return State(text).after(links)


@given(st.integers(8, 200), st.data())
def test_markup_stays_within_capacity_and_keeps_every_word_whole(capacity, data):
    frame = Frame((1,), (2,), capacity)
    state = data.draw(states(frame))
    for window in state.text.windows:
        pieces, shapes, firsts, lasts = mark_up(state, window, frame)
        assert len(pieces) == len(shapes) <= capacity
        assert (pieces[0], pieces[-1]) == (1, 2)
        words = [tuple(pieces[a : b + 1]) for a, b in zip(firsts, lasts, strict=True)]
        assert words == [state.text.pieces[word] for word in window.words]
        markers = [piece for piece in pieces if piece < 0]
        assert markers == list(Marker) * (len(markers) // len(Marker))


def test_a_link_is_written_as_its_mention_then_its_entitys_name():
    windows = plan_windows([1, 2, 1], (), max_pieces=40, max_mention_words=3)
    text = Text("", (), (), [(10,), (11, 12), (13,)], [0, 0, 0], windows)
    state = State(text).after([Link(Bounds(0, 2), Entity("E1", ""), (70, 71))])
    mention = [Marker.MENTION_START, 10, 11, 12, Marker.MENTION_END]
    name = [Marker.NAME_START, 70, 71, Marker.NAME_END]
    assert mark_up(state, windows[0], Frame((1,), (2,), 64)).pieces == [1, *mention, *name, 13, 2]
