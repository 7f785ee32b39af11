"""A line break ends a headline, and only wraps a paragraph."""

import textwrap

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from spacy_he2eel.episode.windows import plan_windows

PROSE = (
    "The harbour board met on Monday to hear from Ada Lund and the owners of the yard. It voted to "
    "dredge the channel, which has silted up since the storm, and to ask Grellix Holdings for help."
)


def passages(nlp, text):
    (labelled,) = nlp.get_pipe("he2eel").labelled_texts(tiny.examples(nlp, [text]))
    own = dict.fromkeys(map(labelled.text.passage_at, range(len(labelled.text))))
    return [labelled.text.surface(words.start, words.stop) for words in own]


@pytest.mark.parametrize(
    "parts",
    [
        ["Norvik raised its rates.", "Norvik sold two tankers."],
        ["Berby", "Torsund", "Lunmo"],
        ["Offices:", "- Berby, two floors", "- the yard"],
        ["Yard posts record profit", "Board to cut jobs in Berby", "Why is the yard for sale?"],
        ["A title", PROSE, PROSE],
        ["He works at Grellix\nHoldings in Berby."],
        ["shares of Norvik\nShipping"],
        *([textwrap.fill(PROSE, width)] for width in (30, 45, 60, 72, 100)),
    ],
    ids=lambda parts: repr(parts[0][:25]),
)
@pytest.mark.parametrize("new_line", ["\n", "\r\n"])
def test_these_are_the_passages(untrained, parts, new_line):
    parts = [part.replace("\n", new_line) for part in parts]
    assert passages(untrained, new_line.join(parts)) == parts


def test_a_wrapped_name_is_linked_and_two_lines_are_no_name(nlp):
    assert tiny.links(nlp("We met Norvik\nShipping.")) == [("Norvik\nShipping", "E2")]
    assert not any("\n" in ent.text for ent in nlp("We met Zorblat\nNorvik Bank rose").ents)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(4, 30))
def test_no_window_crosses_a_break_and_each_word_has_one_owner(sizes, width):
    *breaks, n_words = (sum(sizes[: n + 1]) for n in range(len(sizes)))
    strided = [range(a, min(a + width, n_words)) for a in range(0, n_words, width - 2)]
    windows = plan_windows(
        [1] * n_words, strided, max_pieces=20, max_mention_words=3, breaks=breaks
    )
    assert [word for window in windows for word in window.owned] == list(range(n_words))
    for window in windows:
        assert set(window.owned) <= set(window.words)
        assert not any(window.words.start < word < window.words.stop for word in breaks)
