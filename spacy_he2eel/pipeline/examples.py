"""Training examples from labelled text in any format."""

from collections.abc import Iterator
from pathlib import Path

from spacy.language import Language
from spacy.training import Example

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import corpus_parts, read_docs
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.tokenizing import make_doc


def read_examples(path: str | None, split: str | None, nlp: Language) -> Iterator[Example]:
    """Ids are read by the KB of the pipeline's linker."""
    if not path:
        raise He2eelError("A corpus has no path. Pass one, as in --paths.train FILE.")
    kbs = (component.kb for _, component in nlp.components if isinstance(component, Linker))
    kb = next((kb for kb in kbs if isinstance(kb, DiskKB)), None)
    for file in corpus_parts(Path(path)):
        for reference in read_docs(file, nlp, kb=kb, split=split):
            if len(reference):
                yield Example(make_doc(nlp, reference.text), reference)
