"""InKB strong-matching micro-F1. spaCy's own link score ignores missed and spurious mentions."""

from collections.abc import Iterable, Mapping
from typing import Any

from spacy.scorer import PRFScore
from spacy.tokens import Doc, Span
from spacy.training import Example

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.corpora.verdicts import can_judge

CharSpan = tuple[int, int]


def spans_of(doc: Doc, spans_key: str | None) -> list[Span]:
    """A Doc's mentions in order: the group `spans_key` if it has that, and else its entities."""
    if spans_key is None or spans_key not in doc.spans:
        return list(doc.ents)
    return sorted(doc.spans[spans_key], key=lambda span: (span.start, -span.end))


def mentions_of(doc: Doc, spans_key: str | None = None) -> dict[CharSpan, str]:
    """The `kb_id_` of each span that `spans_of` gives, by its start and end characters."""
    return {(span.start_char, span.end_char): span.kb_id_ for span in spans_of(doc, spans_key)}


def judged_mentions(example: Example, spans_key: str | None = None) -> dict[CharSpan, str]:
    """The predicted mentions, less those of which a text with verdicts says nothing."""
    judges, predicted = can_judge(example.reference), mentions_of(example.predicted, spans_key)
    return {span: kb_id for span, kb_id in predicted.items() if judges(*span, kb_id)}


def in_kb(mentions: Mapping[CharSpan, str]) -> set[tuple[CharSpan, str]]:
    """The offsets and id of each mention that links to an entity: not NIL, and not unlinked."""
    return {(span, kb_id) for span, kb_id in mentions.items() if kb_id not in (NIL, "")}


def score_links(
    examples: Iterable[Example], *, spans_key: str | None = None, **kwargs: Any
) -> dict[str, Any]:
    """InKB micro-scores, from 0 to 1. A link is right if a gold one has its offsets and its id.

    Returns:
        `link_f`, `link_p` and `link_r`; `mention_f`, which counts NIL mentions too; and
        `disambiguation_acc`, over the gold links whose offsets were found.
    """
    links, mentions, n_found = PRFScore(), PRFScore(), 0
    for example in examples:
        gold = mentions_of(example.reference, spans_key)
        # An entity with no id at all is another component's, which the linker left alone.
        predicted = {span: id for span, id in judged_mentions(example, spans_key).items() if id}
        links.score_set(in_kb(predicted), in_kb(gold))
        mentions.score_set(set(predicted), set(gold))
        n_found += sum(span in predicted for span, _ in in_kb(gold))
    return {
        "link_f": links.fscore,
        "link_p": links.precision,
        "link_r": links.recall,
        "mention_f": mentions.fscore,
        "disambiguation_acc": links.tp / max(n_found, 1),
    }
