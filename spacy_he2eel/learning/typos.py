"""Misspelt mentions to train on.

In edited text a name that is one letter off an alias is nearly always another name, so an agent
trained on that alone would never trust a fuzzy match.
"""

from collections.abc import Iterable, Sequence
from random import Random

_SHARE_OF_NAMES = 0.6
# A letter is all that tells short names apart, and the words of a series such as "type II".
_MIN_NAME_LETTERS = 7
_MIN_WORD_LETTERS = 3


def with_typos(words: Sequence[str], mentions: Iterable[range], rng: Random) -> list[str]:
    """A copy of `words` with one typo in some of the names that `mentions` range over.

    A name is misspelt alike at every mention, so that none gives it away.
    """
    typed = list(words)
    spellings: dict[tuple[str, ...], list[str]] = {}
    for mention in mentions:
        name = tuple(words[mention.start : mention.stop])
        if name not in spellings:
            spellings[name] = _misspelt(name, rng) if rng.random() < _SHARE_OF_NAMES else list(name)
        typed[mention.start : mention.stop] = spellings[name]
    return typed


def _misspelt(name: Sequence[str], rng: Random) -> list[str]:
    words = list(name)
    letters = [
        (row, place)
        for row, word in enumerate(words)
        if word.isalpha() and len(word) >= _MIN_WORD_LETTERS and not word.isupper()
        for place in range(len(word))
    ]
    if len(letters) >= _MIN_NAME_LETTERS:
        row, place = rng.choice(letters)
        head, letter, tail = words[row][:place], words[row][place], words[row][place + 1 :]
        stray = rng.choice(words[row]).lower()
        dropped, swapped = head + tail, head + tail[:1] + letter + tail[1:]
        words[row] = rng.choice(
            [dropped, swapped, head + stray + tail, head + letter + stray + tail]
        )
    return words
