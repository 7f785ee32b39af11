"""Read a labelled corpus in any of its formats."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.aida import read_aida
from spacy_he2eel.formats.corpora.bioc_xml import read_bioc_xml
from spacy_he2eel.formats.corpora.brat import brat_files, read_brat
from spacy_he2eel.formats.corpora.doc_bin import read_doc_bin, tables_in_doc_bin
from spacy_he2eel.formats.corpora.docs import record_to_doc, set_mentions
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.labelled_jsonl import read_labelled_jsonl
from spacy_he2eel.formats.corpora.own_tables import require_table
from spacy_he2eel.formats.corpora.pubtator import read_pubtator
from spacy_he2eel.formats.corpora.records import LabelledText, Mention, tidied
from spacy_he2eel.formats.corpora.verdicts import has_verdicts, set_rejected
from spacy_he2eel.formats.corpora.whole_json import is_whole_json, read_whole_json
from spacy_he2eel.formats.lines import JSONL_SUFFIXES, format_suffix, require_file
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store

_HOLD_OUT_EVERY = 5


def read_docs(
    path: str | Path,
    nlp: Language,
    *,
    kb: DiskKB | None = None,
    open_table: Callable[[str], Store] | None = None,
    partial: bool = False,
    label: str | None = None,
    split: str | None = None,
    findings: Findings | None = None,
) -> Iterator[Doc]:
    """Docs with gold `ents`. `kb` maps alt ids to primary ones; `label` replaces every label.

    With `open_table`, a text that names its own table has its ids mapped by that one instead.
    What was changed or left out goes to `findings`, or else into warnings.
    """
    path, store, noted = Path(path), None if kb is None else kb.store, findings or Findings()

    def mapped(mention: Mention, its_store: Store | None, place: str) -> Mention:
        kb_id: str | None = mention.kb_id
        if its_store is not None and mention.kb_id not in (NIL, ""):
            kb_id = its_store.resolve_id(mention.kb_id)
        if kb_id is None:
            noted.note("Kept as it is: a link to an id not in the KB", place, mention.kb_id)
        return mention._replace(kb_id=kb_id or mention.kb_id, label=label or mention.label)

    def prepared(record: LabelledText) -> LabelledText:
        its_store = store
        if record.table and open_table:
            require_table(record.table, record.place)
            its_store = open_table(record.table)
        mentions = [mapped(mention, its_store, record.place) for mention in record.mentions]
        rejected = record.rejected and [mapped(x, its_store, record.place) for x in record.rejected]
        is_partial = partial or record.is_partial
        return record._replace(mentions=mentions, rejected=rejected, is_partial=is_partial)

    if format_suffix(path) == ".spacy":  # These keep their own tokens and other annotation.
        for doc, record in read_doc_bin(path, nlp.vocab):
            own = prepared(record)
            if partial or own.mentions != record.mentions:
                set_mentions(doc, own.mentions, default="missing" if partial else "unmodified")
            if own.rejected:
                set_rejected(doc, own.rejected)
            yield doc
    else:
        for record in read_records(path, noted, store=store, split=split):
            yield record_to_doc(prepared(record), nlp, noted)
    if findings is None:
        noted.warn(path)


def named_tables(path: Path) -> list[Path]:
    """The tables that the texts of a corpus file name, each once. A missing one is an error."""
    named: Iterable[tuple[str | None, str]] = ()
    if (suffix := format_suffix(path)) == ".spacy":
        named = tables_in_doc_bin(path)
    elif suffix in (*JSONL_SUFFIXES, ".json") and not is_whole_json(path):
        named = ((record.table, record.place) for record in read_labelled_jsonl(path, Findings()))
    tables = dict[str, Path]()
    for table, place in named:
        if table and table not in tables:
            require_table(table, place)
            tables[table] = Path(table)
    return list(tables.values())


def corpus_parts(path: Path) -> list[Path]:
    """What to read for training: a folder stands for its .spacy files, or else is brat's."""
    if not path.is_dir():
        return [path]
    return sorted(path.rglob("*.spacy")) or ([path] if brat_files(path) else [])


def hold_out(docs: Iterable[Doc], source: Path) -> tuple[list[Doc], list[Doc]]:
    """Split the Docs into train and dev. Copies of one text stay on one side.

    Texts with verdicts cannot show what a model misses, so dev has none if there are others enough.

    Raises:
        He2eelError: They are too few. The message names `source`.
    """
    train, dev, numbers = list[Doc](), list[Doc](), dict[str, int]()
    docs = list(docs)
    judged = {doc.text for doc in docs if has_verdicts(doc)}
    if len({doc.text for doc in docs} - judged) < _HOLD_OUT_EVERY:
        judged = set()
    for doc in docs:
        number = 1 if doc.text in judged else numbers.setdefault(doc.text, len(numbers) + 1)
        (train if number % _HOLD_OUT_EVERY else dev).append(doc)
    if not dev:
        raise He2eelError(
            f"{source} has {len(numbers)} different texts, and holding some out takes at least "
            f"{_HOLD_OUT_EVERY}."
        )
    return train, dev


def read_records(
    path: Path, findings: Findings, *, store: Store | None = None, split: str | None = None
) -> Iterator[LabelledText]:
    """The labelled texts of a corpus, in the format that its suffix or content shows.

    `store` says which ids NIF, brat, PubTator and BioC mean. `split` chooses among AIDA's.
    """
    if not path.is_dir():
        require_file(path)
    suffix = format_suffix(path)
    if suffix == ".spacy":
        return (record for _, record in read_doc_bin(path, Vocab()))
    if path.is_dir() or path.suffix == ".ann":
        records = read_brat(path, findings, store)
    elif suffix in (*JSONL_SUFFIXES, ".json") and is_whole_json(path):
        records = read_whole_json(path, findings, store)
    elif suffix in (*JSONL_SUFFIXES, ".json"):
        records = read_labelled_jsonl(path, findings)
    elif suffix in (".xml", ".bioc"):
        records = read_bioc_xml(path, findings, store)
    elif suffix in (".pubtator", ".txt"):
        records = read_pubtator(path, findings, store)
    elif suffix in (".tsv", ".conll"):
        records = read_aida(path, split)
    elif suffix in (".ttl", ".nif", ".nt"):
        from spacy_he2eel.formats.corpora.nif import read_nif  # rdflib is slow to import.

        records = read_nif(path, findings, store)
    else:
        raise He2eelError(
            f"{path}: cannot tell the format from {suffix!r}. Labelled text must be .spacy, "
            ".jsonl (ours or Prodigy's), .json (Label Studio's or BioC), .xml (BioC), .tsv (AIDA), "
            ".pubtator or .ttl (NIF), compressed or not, or brat's .ann or folder."
        )
    return (tidied(record, findings) for record in records)
