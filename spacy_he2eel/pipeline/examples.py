"""Training examples from labelled text in any format."""

from collections.abc import Iterator
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.episode.language import LANGUAGE
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import corpus_parts, read_docs
from spacy_he2eel.formats.corpora.own_tables import KIND, OWN_KB, table_folders
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.open_tables import open_table
from spacy_he2eel.tokenizing import make_doc


def read_examples(path: str | None, split: str | None, nlp: Language) -> Iterator[Example]:
    """The examples of a file or folder. `split` chooses among AIDA's, or a table folder's files.

    Ids are read by the text's own table, or else by the KB of the pipeline's linker.
    """
    if not path:
        raise He2eelError("A corpus has no path. Pass one, as in --paths.train FILE.")
    for reference in _references(Path(path), split, nlp):
        if len(reference):
            yield Example(unlabelled(nlp, reference), reference)


def unlabelled(nlp: Language, reference: Doc) -> Doc:
    """A new Doc of the reference's text, which keeps any language of its own."""
    doc = make_doc(nlp, reference.text)
    if LANGUAGE in reference.user_data:
        doc.user_data[LANGUAGE] = reference.user_data[LANGUAGE]
    return doc


def _references(path: Path, split: str | None, nlp: Language) -> Iterator[Doc]:
    if folders := table_folders(path, split):
        for table, texts in folders:
            own = {OWN_KB: str(table.resolve()), KIND: table.parent.name}
            its_kb = DiskKB(nlp.vocab, store=open_table(own[OWN_KB]))
            for doc in read_docs(texts, nlp, kb=its_kb, open_table=open_table):
                doc.user_data = own | doc.user_data
                yield doc
        return
    kbs = (component.kb_if_any for _, component in nlp.components if isinstance(component, Linker))
    kb = next((kb for kb in kbs if isinstance(kb, DiskKB)), None)
    for file in corpus_parts(path):
        yield from read_docs(file, nlp, kb=kb, open_table=open_table, split=split)
