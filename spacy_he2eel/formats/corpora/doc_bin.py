"""spaCy's own .spacy files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import srsly
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing
from spacy_he2eel.formats.corpora.own_tables import OWN_KB, table_path, with_relative_table
from spacy_he2eel.formats.corpora.records import LabelledText, Mention
from spacy_he2eel.formats.corpora.verdicts import has_verdicts, rejected_in
from spacy_he2eel.formats.lines import open_bytes


class Written(NamedTuple):
    documents: int
    links: int
    nil: int
    unlinked: int


def read_doc_bin(path: Path, vocab: Vocab) -> Iterator[tuple[Doc, LabelledText]]:
    """Each Doc with its record. The path of a Doc's own table is made absolute."""
    for number, doc in enumerate(_open(path).get_docs(vocab), 1):
        mentions = [Mention(e.start_char, e.end_char, e.kb_id_, e.label_) for e in doc.ents]
        id, place = str(doc.user_data.get("id", number)), _place(path, number)
        if table := table_path(doc.user_data.get(OWN_KB), path, place):
            doc.user_data[OWN_KB] = table
        rejected = rejected_in(doc) if has_verdicts(doc) else None
        yield doc, LabelledText(id, doc.text, mentions, place, table=table, rejected=rejected)


def tables_in_doc_bin(path: Path) -> Iterator[tuple[str | None, str]]:
    """Each Doc's own table and its place. It is quick, since no Doc is made."""
    for number, packed in enumerate(_open(path).user_data, 1):
        user_data = srsly.msgpack_loads(packed, use_list=False) if packed else {}
        place = _place(path, number)
        yield table_path(user_data.get(OWN_KB), path, place), place


def _open(path: Path) -> DocBin:
    with open_bytes(path) as file:
        data = file.read()
    try:
        return DocBin(store_user_data=True).from_bytes(data)
    except (ValueError, KeyError, TypeError) as error:
        raise He2eelError(f"{path} is damaged or not a DocBin. Convert it again.") from error


def _place(path: Path, number: int) -> str:
    return f"{path}, document {number}"


def write_doc_bin(docs: Iterable[Doc], path: Path) -> Written:
    """Write the Docs to a .spacy file, and return how many Docs and mentions it has.

    Nothing is written until every Doc has been read.
    """
    if path.suffix != ".spacy":
        raise He2eelError(f"{path} must end in .spacy, or spaCy will not read it")
    doc_bin = DocBin(store_user_data=True)
    kb_ids: Counter[str] = Counter()
    for doc in docs:
        if OWN_KB in (user_data := doc.user_data):
            doc.user_data = with_relative_table(user_data, path)
        doc_bin.add(doc)
        doc.user_data = user_data
        kb_ids.update(ent.kb_id_ for ent in doc.ents)
    if not len(doc_bin):
        raise He2eelError(f"The input holds no documents, so {path} was not written")
    with replacing(path) as unfinished:
        doc_bin.to_disk(unfinished)
    nil, unlinked = kb_ids[NIL], kb_ids[""]
    return Written(len(doc_bin), kb_ids.total() - nil - unlinked, nil, unlinked)
