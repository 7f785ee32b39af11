"""Real sentences, in which another name can take the place of a linked one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import NamedTuple

from passages import Page, Passage, Run

from spacy_he2eel.episode.entities import NIL

_LONGEST, _MOST_OF_AN_ENTITY = 170, 4


class Slot(NamedTuple):
    """A sentence, with the place among its runs of one link."""

    sentence: Passage
    place: int

    @property
    def link(self) -> Run:
        return self.sentence.runs[self.place]

    @property
    def rest(self) -> str:
        return self.filled([Run(" ")]).text

    def filled(self, mention: Sequence[Run]) -> Passage:
        """Any other name is NIL."""
        runs = [Run(r.text, NIL if r.kb_id and r.is_name else "") for r in self.sentence.runs]
        return self.sentence._replace(runs=[*runs[: self.place], *mention, *runs[self.place + 1 :]])


def slots_of(
    sentences: Iterable[Passage], kind_of: Callable[[Run], str | None]
) -> dict[str, list[Slot]]:
    """By the kind of what is linked there. The name stands only once in its sentence."""
    slots, counts = defaultdict[str, list[Slot]](list), defaultdict[str, int](int)
    for sentence in sentences:
        text = sentence.text
        for place, run in enumerate(sentence.runs if 30 < len(text) < _LONGEST else ()):
            is_once = run.kb_id and text.count(run.text.split()[-1]) == 1
            if is_once and (kind := kind_of(run)) and counts[run.kb_id] < _MOST_OF_AN_ENTITY:
                counts[run.kb_id] += 1
                slots[kind].append(Slot(sentence, place))
    return slots


def sentences_of(pages: Sequence[Page], rng: Random) -> list[Passage]:
    sentences = [s for page in pages for p in page.paragraphs for s in p.sentences()]
    return rng.sample(sentences, len(sentences))
