"""Running a pipeline over labelled text, for scoring."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import filter_spans
from tqdm import tqdm

from spacy_he2eel.formats.corpora.verdicts import rejected_in
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.alignment import UNTYPED
from spacy_he2eel.pipeline.annotation import Links
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.examples import unlabelled
from spacy_he2eel.pipeline.open_tables import open_table

_BATCH_DOCS = 64


class Prediction(NamedTuple):
    example: Example
    links: Links


def linking_to(linker: Linker, table: str | None) -> AbstractContextManager[None]:
    """Meanwhile the linker uses the table at this path, or with None its own KB."""
    if table is None:
        return nullcontext()
    return linker.linking_to(DiskKB(linker.vocab, store=open_table(table)))


def predict(nlp: Language, linker: Linker, references: Sequence[Doc]) -> list[Example]:
    """Run the pipeline on each reference's text, and pair the two as an Example."""
    # A linker that finds no mentions itself, and has nothing before it, is given the gold ones.
    give_mentions = linker.settings.mentions == "given" and nlp.pipeline[0][1] is linker
    docs = (_fresh(nlp, reference, give_mentions) for reference in references)
    with linker.configured(spans_key=None):  # Labelled files have entities.
        return _paired(nlp.pipe(docs, batch_size=_BATCH_DOCS), references)


def predict_with_links(
    nlp: Language, linker: Linker, references: Sequence[Doc], *, gold_mentions: bool = False
) -> list[Prediction]:
    """As `predict`, with each Doc's links as the agent scored them.

    With `gold_mentions`, the linker runs alone, on the references' own bounds.
    """
    with linker.recording() as links:
        if gold_mentions:
            docs = (_fresh(nlp, reference, give_mentions=True) for reference in references)
            with linker.configured(mentions="given", labels_discard=(), spans_key=None):
                examples = _paired(linker.pipe(docs, batch_size=_BATCH_DOCS), references)
        else:
            examples = predict(nlp, linker, references)
    return [Prediction(example, links.get(example.predicted, {})) for example in examples]


def _paired(predicted: Iterable[Doc], references: Sequence[Doc]) -> list[Example]:
    progress = tqdm(
        predicted, total=len(references), desc="scoring", leave=False, mininterval=2, disable=None
    )
    return [Example(*pair) for pair in zip(progress, references, strict=True)]


def _fresh(nlp: Language, reference: Doc, give_mentions: bool) -> Doc:
    doc = unlabelled(nlp, reference)
    if give_mentions:
        spans = (doc.char_span(e.start_char, e.end_char, e.label_) for e in reference.ents)
        ents = [span for span in spans if span is not None]
        wrong = (doc.char_span(start, end, UNTYPED) for start, end, *_ in rejected_in(reference))
        taken = {token.i for span in ents for token in span}
        ents += filter_spans(x for x in wrong if x and taken.isdisjoint(range(x.start, x.end)))
        doc.set_ents(ents)
    return doc
