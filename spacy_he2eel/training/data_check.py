"""What would cap or flatter a run's scores, found before it starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.candidates import document
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import State
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.training.corpora import OWN_KB, labelled_texts

_SAMPLED_DOCS, _IDS_SHOWN = 300, 5


def check_data(linker: Linker, train: Sequence[Example], dev: Sequence[Example]) -> list[str]:
    lines = ["Data check"]
    for role, examples in [("train", train), ("dev", dev)] if dev else [("train", train)]:
        lines.append(f"  {role}: {len(examples)} documents, {_count_links(examples)} links")
        lines += [
            f"    {line}" for line in (*_missing(linker, examples), *_recall(linker, examples))
        ]
    lines += [f"  {line}" for line in (_leaks(linker, train, dev) if dev else ())]
    if not any(token.ent_iob_ == "O" for example in train for token in example.reference):
        lines.append(
            "  no training text is known to be free of mentions, so too many will be found. "
            'Add fully labelled texts, or link with mentions = "given"'
        )
    return lines


def _count_links(examples: Sequence[Example]) -> int:
    return sum(len(in_kb(mentions_of(example.reference))) for example in examples)


def _missing(linker: Linker, examples: Sequence[Example]) -> Iterator[str]:
    """Another kind of KB cannot be asked for an id, so there they only lower the recall."""
    if isinstance(kb := linker.kb, DiskKB):
        docs = (eg.reference for eg in examples if OWN_KB not in eg.reference.user_data)
        ids = Counter(id for doc in docs for _, id in sorted(in_kb(mentions_of(doc))))
        known = kb.store.numbers_of(ids)
        missing = Counter({id: count for id, count in ids.items() if id not in known})
        commonest = ", ".join(repr(id) for id, _ in missing.most_common(_IDS_SHOWN))
        yield f"links to ids not in the KB: {missing.total()}" + f", such as {commonest}" * bool(
            missing
        )


def _recall(linker: Linker, examples: Sequence[Example]) -> Iterator[str]:
    """By alias alone: what entity vectors add depends on the training."""
    sample = Random(0).sample(examples, min(len(examples), _SAMPLED_DOCS))
    n_found = 0
    for text, gold, lookup, *_ in labelled_texts(linker, sample, warn=False):
        mentions = list(gold.mentions)
        for subtask in document.in_context(lookup, State(text), mentions, mentions):
            if (entity := gold.mentions[subtask.bounds].entity) and entity.id != NIL:
                found = document.find(subtask, subtask.matches, None)
                n_found += any(candidate.entity.id == entity.id for candidate in found)
    if n_links := _count_links(sample):
        part = f", in {len(sample)} of the documents" * (len(sample) < len(examples))
        yield f"candidate recall by alias: {n_found / n_links:.1%} ({n_found} of {n_links}{part})"


def _leaks(linker: Linker, train: Sequence[Example], dev: Sequence[Example]) -> Iterator[str]:
    trained_on = {hash(plain_text(example.reference)) for example in train}
    shared = [eg.reference.text for eg in dev if hash(plain_text(eg.reference)) in trained_on]
    yield f"dev documents that are also in train: {len(shared)}" + (
        f", such as {shared[0][:40]!r}. They flatter the scores" if shared else ""
    )
    if isinstance(kb := linker.kb, DiskKB) and (
        counted := sum(kb.store.has_counted(example.reference.text) for example in dev)
    ):
        yield f"dev documents that the KB was built from: {counted}. They flatter the scores"


def plain_text(doc: Doc) -> str:
    """The same for copies of one text."""
    return " ".join(doc.text.casefold().split())
