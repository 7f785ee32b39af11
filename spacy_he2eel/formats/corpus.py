"""Read a labelled corpus in any of its formats."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.doc_bin import read_doc_bin
from spacy_he2eel.formats.docs import record_to_doc, set_mentions
from spacy_he2eel.formats.jsonl import read_labelled_jsonl
from spacy_he2eel.formats.lines import format_suffix, require_file
from spacy_he2eel.formats.pubtator import read_pubtator
from spacy_he2eel.formats.records import LabelledText
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store

_TEXT_READERS = {".jsonl": read_labelled_jsonl, ".pubtator": read_pubtator, ".txt": read_pubtator}
_IDS_SHOWN = 5
_HOLD_OUT_EVERY = 5


def read_docs(
    path: str | Path,
    nlp: Language,
    *,
    kb: DiskKB | None = None,
    partial: bool = False,
    label: str | None = None,
) -> Iterator[Doc]:
    """Docs with gold `ents`. `kb` maps alt ids to primary ones; `label` replaces every label."""
    path = Path(path)
    resolver = IdResolver(None if kb is None else kb.store)

    def prepare(record: LabelledText) -> LabelledText:
        record = resolver.resolve(record)
        return record._replace(
            mentions=[m._replace(label=label or m.label) for m in record.mentions]
        )

    if format_suffix(path) == ".spacy":  # These keep their own tokens and other annotation.
        for doc, record in read_doc_bin(path, nlp.vocab):
            mentions = prepare(record).mentions
            if partial or mentions != record.mentions:
                set_mentions(doc, mentions, default="missing" if partial else "unmodified")
            yield doc
    else:
        for record in read_records(path):
            yield record_to_doc(prepare(record), nlp, partial=partial)
    resolver.report(path, "kept as they are")


def hold_out(docs: Iterable[Doc], source: Path) -> tuple[list[Doc], list[Doc]]:
    """Train and dev. Copies of one text stay on one side."""
    train, dev, numbers = list[Doc](), list[Doc](), dict[str, int]()
    for doc in docs:
        number = numbers.setdefault(doc.text, len(numbers) + 1)
        (train if number % _HOLD_OUT_EVERY else dev).append(doc)
    if not dev:
        raise He2eelError(
            f"{source} has {len(numbers)} different texts, and holding some out takes at least "
            f"{_HOLD_OUT_EVERY}."
        )
    return train, dev


def read_records(path: Path) -> Iterator[LabelledText]:
    require_file(path)
    suffix = format_suffix(path)
    if suffix == ".spacy":
        return (record for _, record in read_doc_bin(path, Vocab()))
    if suffix not in _TEXT_READERS:
        raise He2eelError(
            f"{path}: cannot tell the format from {suffix!r}. Labelled text must be .spacy, "
            ".jsonl, or PubTator (.pubtator or .txt), with or without .gz."
        )
    return _TEXT_READERS[suffix](path)


class IdResolver:
    """Maps alt ids to primary ones, and tallies the ids that the KB lacks."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self.unknown: Counter[str] = Counter()
        self._first_place = ""

    def resolve(self, record: LabelledText) -> LabelledText:
        mentions = [m._replace(kb_id=self._primary(m.kb_id, record.place)) for m in record.mentions]
        return record._replace(mentions=mentions)

    def report(self, path: Path, outcome: str) -> None:
        if self.unknown:
            commonest = ", ".join(repr(id) for id, _ in self.unknown.most_common(_IDS_SHOWN))
            warnings.warn(
                f"{path}: {self.unknown.total()} link(s) to {len(self.unknown)} id(s) not in the "
                f"KB were {outcome}. Commonest: {commonest}. First at {self._first_place}",
                stacklevel=2,
            )

    def _primary(self, kb_id: str, place: str) -> str:
        if self._store is None or kb_id in (NIL, ""):
            return kb_id
        primary = self._store.resolve_id(kb_id)
        if primary is None:
            self.unknown[kb_id] += 1
            self._first_place = self._first_place or place
        return primary or kb_id
