"""The corpora that a training config names."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from spacy.language import Language
from spacy.training import Example
from spacy.util import resolve_dot_names
from spacy.vocab import Vocab
from thinc.api import Config

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.brat import brat_files
from spacy_he2eel.formats.corpora.corpus import corpus_parts
from spacy_he2eel.formats.corpora.doc_bin import read_doc_bin
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.storage import read_kb

_SPACYS_READER, _OUR_READER = "spacy.Corpus.v1", "spacy_he2eel.Corpus.v1"
# For a corpus of many tables: the `user_data` key of a KB to use in place of the component's, and
# the span group of links that do not say whether their words should be found as a mention.
OWN_KB, GIVEN_LINKS = "he2eel_kb", "he2eel_given"


def labelled_texts(
    linker: Linker, examples: Iterable[Example], *, warn: bool = True
) -> list[LabelledText]:
    kb_at = cache(lambda path: None if path is None else read_kb(path, linker.vocab))
    return linker.labelled_texts(
        examples,
        warn=warn,
        kb_of=lambda doc: kb_at(doc.user_data.get(OWN_KB)),
        links_of=lambda doc: (*doc.ents, *doc.spans.get(GIVEN_LINKS, ())),
    )


class Corpora:
    """Checks the files up front: spaCy's reader only warns of a wrong path, and names none."""

    def __init__(self, config: Config, *, with_pretrain: bool, with_dev: bool) -> None:
        self._config = config
        training = config.get("training", {})
        self._sections = {
            "train": training.get("train_corpus", "corpora.train"),
            **({"dev": training.get("dev_corpus", "corpora.dev")} if with_dev else {}),
            **({"pretrain": "corpora.pretrain"} if with_pretrain else {}),
        }
        self.files = [path for role in self._sections for path in self._files(role)]
        for path in self.files:
            if path.suffix == ".spacy":
                next(read_doc_bin(path, Vocab()), None)

    def read(self, role: str, nlp: Language) -> list[Example]:
        (corpus,) = resolve_dot_names(nlp.config.interpolate(), [self._sections[role]])
        if not (examples := list(corpus(nlp))):
            raise He2eelError(f"[{self._sections[role]}] holds no documents.")
        return examples

    def _files(self, role: str) -> Iterator[Path]:
        name = self._sections[role]
        section = self._config.get("corpora", {}).get(name.removeprefix("corpora."))
        if section is None:
            raise He2eelError(f"The config has no [{name}] section.")
        if (reader := section.get("@readers")) not in (_SPACYS_READER, _OUR_READER):
            return
        if not section.get("path"):
            raise He2eelError(f"[{name}] has no path. Pass --paths.{role} FILE.")
        path = Path(section["path"])
        if not path.exists():
            raise He2eelError(f"{path}: no such file, for [{name}].")
        if reader == _SPACYS_READER and path.is_file() and path.suffix != ".spacy":
            raise He2eelError(
                f"{path} is no .spacy file. Make one with `he2eel convert`, or set "
                f'@readers = "{_OUR_READER}" in [{name}].'
            )
        for part in corpus_parts(path):
            yield from brat_files(part) if part.is_dir() or part.suffix == ".ann" else [part]
