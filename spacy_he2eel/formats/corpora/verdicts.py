"""A text with verdicts: its accepted links are its entities, and its other words are unknown."""

from collections.abc import Callable, Iterable

from spacy.tokens import Doc

from spacy_he2eel.formats.corpora.records import Mention

# The key in `Doc.user_data` of the rejected links. Only a text with verdicts has it.
REJECTED = "he2eel_rejected"


def has_verdicts(doc: Doc) -> bool:
    """Whether it is such a text."""
    return REJECTED in doc.user_data


def rejected_in(doc: Doc) -> list[Mention]:
    """The links that were called wrong."""
    return [Mention(*link) for link in doc.user_data.get(REJECTED, ())]


def set_rejected(doc: Doc, links: Iterable[Mention]) -> None:
    """Make it a text with verdicts. `links` may be none."""
    doc.user_data[REJECTED] = [tuple(link[:3]) for link in links]


def can_judge(reference: Doc) -> Callable[[int, int, str], bool]:
    """A test of whether the reference says anything of a link, by its offsets and id."""
    if not has_verdicts(reference):
        return lambda *_: True
    rejected = {link[:3] for link in rejected_in(reference)}
    accepted = {char for ent in reference.ents for char in range(ent.start_char, ent.end_char)}
    return lambda start, end, id: (
        (start, end, id) in rejected or not accepted.isdisjoint(range(start, end))
    )
