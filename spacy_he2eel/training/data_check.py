"""What would cap or flatter a run's scores, found before it starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.candidates import document
from spacy_he2eel.candidates.batch import Outcomes, Spans
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.corpora.verdicts import has_verdicts, rejected_in
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.open_tables import open_table
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.training.corpora import GIVEN_LINKS, by_table, labelled_texts

_SAMPLED_DOCS, _IDS_SHOWN = 300, 5


def check_data(linker: Linker, train: Sequence[Example], dev: Sequence[Example]) -> list[str]:
    """The lines of the report. `dev` may be empty. Recall is measured on a sample of each."""
    lines = ["Data check"]
    for role, examples in [("train", train), ("dev", dev)] if dev else [("train", train)]:
        lines.append(f"  {role}: {len(examples)} documents, {_count_links(examples)} links")
        lines += [
            f"    {line}" for line in (*_missing(linker, examples), *_recall(linker, examples))
        ]
    lines += [f"  {line}" for line in (_leaks(linker, train, dev) if dev else ())]
    labelled = [example.reference for example in train if not has_verdicts(example.reference)]
    if n_judged := len(train) - len(labelled):
        n_rejected = sum(len(rejected_in(example.reference)) for example in train)
        lines.append(f"  training texts with verdicts: {n_judged}, rejected links: {n_rejected}")
    if labelled and not any(token.ent_iob_ == "O" for doc in labelled for token in doc):
        lines.append(
            "  no training text is known to be free of mentions, so too many will be found. "
            'Add fully labelled texts, or link with mentions = "given"'
        )
    return lines


def _count_links(examples: Sequence[Example]) -> int:
    return sum(len(in_kb(mentions_of(example.reference))) for example in examples)


def _stores(linker: Linker, examples: Sequence[Example]) -> Iterator[tuple[Store, list[Example]]]:
    """Each table with its examples. Another kind of KB cannot be asked, and is left out."""
    for path, own in by_table(examples).items():
        if path is not None:
            yield open_table(path), own
        elif isinstance(linker.kb, DiskKB):
            yield linker.kb.store, own


def _missing(linker: Linker, examples: Sequence[Example]) -> Iterator[str]:
    missing, n_tables = Counter[str](), 0
    for store, own in _stores(linker, examples):
        ids = Counter(id for eg in own for _, id in sorted(in_kb(mentions_of(eg.reference))))
        known, n_tables = store.numbers_of(ids), n_tables + 1
        missing.update({id: count for id, count in ids.items() if id not in known})
    if n_tables > 1:
        yield f"tables: {n_tables}"
    if n_tables:
        commonest = ", ".join(repr(id) for id, _ in missing.most_common(_IDS_SHOWN))
        such_as = f", such as {commonest}" * bool(missing)
        yield f"links to ids not in the KB: {missing.total()}{such_as}"


def _recall(linker: Linker, examples: Sequence[Example]) -> Iterator[str]:
    """By alias alone: what entity vectors add depends on the training."""
    sample = Random(0).sample(examples, min(len(examples), _SAMPLED_DOCS))
    n_found = 0
    for _, gold, lookup, *_ in labelled_texts(linker, sample, warn=False):
        spans = Spans.given(lookup, list(gold.mentions))
        outcomes = Outcomes(spans, [document.find(p, p.matches, None) for p in spans.parts])
        ids = [mention.entity and mention.entity.id for mention in gold.mentions.values()]
        n_found += int((outcomes.are(ids) & ~outcomes.is_nil).sum())
    given = (span for eg in sample for span in eg.reference.spans.get(GIVEN_LINKS, ()))
    if n_links := _count_links(sample) + sum(span.kb_id_ not in ("", NIL) for span in given):
        part = f", in {len(sample)} of the documents" * (len(sample) < len(examples))
        yield f"candidate recall by alias: {n_found / n_links:.1%} ({n_found} of {n_links}{part})"


def _leaks(linker: Linker, train: Sequence[Example], dev: Sequence[Example]) -> Iterator[str]:
    trained_on = {hash(plain_text(example.reference)) for example in train}
    shared = [eg.reference.text for eg in dev if hash(plain_text(eg.reference)) in trained_on]
    yield f"dev documents that are also in train: {len(shared)}" + (
        f", such as {shared[0][:40]!r}. They flatter the scores" if shared else ""
    )
    stores = _stores(linker, dev)
    if counted := sum(store.has_counted(eg.reference.text) for store, own in stores for eg in own):
        yield f"dev documents that the KB was built from: {counted}. They flatter the scores"


def plain_text(doc: Doc) -> str:
    """The Doc's text with case and spacing folded, so that copies of one text are equal."""
    return " ".join(doc.text.casefold().split())
