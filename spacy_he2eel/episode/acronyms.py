"""The short forms that a text defines, as in "heart rate (HR)", or whose full name it has."""

from collections.abc import Iterator, Sequence

MAX_SHORT_WORDS, _SHORT_CHARS, _INITIALS = 3, range(2, 11), range(2, 7)
_LONGEST_LINK = 3  # Of a word such as "of", inside a name.
_MAX_NAME_WORDS = 10


def long_forms(words: Sequence[str]) -> dict[str, tuple[int, int]]:
    """For each short form, its words joined, the start and end words of what it stands for."""
    found = dict[str, tuple[int, int]]()
    for short, bounds in _defined(words):
        found.setdefault(short, bounds)
    if capitals := {w for w in words if w.isupper() and len(w) in _INITIALS} - found.keys():
        for initials, bounds in _names(words):
            if initials in capitals:
                found.setdefault(initials, bounds)
    return found


def _defined(words: Sequence[str]) -> Iterator[tuple[str, tuple[int, int]]]:
    for place in [place for place, word in enumerate(words) if word in "(（" and place]:
        inside = words[place + 1 : place + MAX_SHORT_WORDS + 2]
        size = next((n for n, word in enumerate(inside) if word in ")）,;"), 0)
        short = "".join(inside[:size])
        is_short = len(short) in _SHORT_CHARS and not (short.istitle() and short[4:].isalpha())
        if is_short and short != short.lower():
            start = _start_of_long_form(words, place, short)
            if start is not None and len("".join(words[start:place])) > len(short):
                yield short, (start, place)


def _start_of_long_form(words: Sequence[str], end: int, short: str) -> int | None:
    """Schwartz and Hearst 2003: its letters are there in order, and the first starts a word."""
    letters = [letter for letter in short.lower() if letter.isalnum()]
    if not letters:
        return None
    reach = min(len(letters) + 5, 2 * len(letters) + 1)
    for place in range(end - 1, max(end - reach, 0) - 1, -1):
        if (word := words[place].lower()) in "().;:":
            return None
        for letter in reversed(word[1:]):
            if len(letters) > 1 and letter == letters[-1]:
                letters.pop()
        if word[0] == letters[-1]:
            letters.pop()
        if not letters:
            return place
    return None


def _names(words: Sequence[str]) -> Iterator[tuple[str, tuple[int, int]]]:
    """The initials of each run of capitalised words, to its end from any of them."""
    run = list[int]()
    for place, word in enumerate((*words, ".")):
        if word[0].isupper() and not word.isupper():
            run.append(place)
        elif run and not (word.islower() and len(word) <= _LONGEST_LINK and place - run[-1] < 3):
            run = run[-_MAX_NAME_WORDS:]
            for first in range(len(run) - 1):
                yield "".join([words[n][0] for n in run[first:]]), (run[first], run[-1] + 1)
            run = []
