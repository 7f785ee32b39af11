"""The corpora that a training config names, and the tables that their texts name."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from spacy.language import Language
from spacy.training import Example
from spacy.util import resolve_dot_names
from thinc.api import Config

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora import own_tables
from spacy_he2eel.formats.corpora.brat import brat_files
from spacy_he2eel.formats.corpora.corpus import corpus_parts, named_tables
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.pipeline.open_tables import open_table

_SPACYS_READER, _OUR_READER = "spacy.Corpus.v1", "spacy_he2eel.Corpus.v1"
# `user_data` keys: of a KB to use in place of the component's, and of a group of like tables.
OWN_KB, KIND = own_tables.OWN_KB, own_tables.KIND
# The span group of links that do not say whether their words should be found as a mention.
GIVEN_LINKS = "he2eel_given"


def labelled_texts(
    linker: Linker, examples: Iterable[Example], *, warn: bool = True
) -> list[LabelledText]:
    """The examples as the losses see them, each with its own table or else the linker's KB.

    The result keeps its tables open. With `warn`, labels that cannot be used are reported.
    """
    kb_at = cache(lambda path: path and DiskKB(linker.vocab, store=open_table(path)))
    return linker.labelled_texts(
        examples,
        warn=warn,
        kb_of=lambda doc: kb_at(doc.user_data.get(OWN_KB)),
        links_of=lambda doc: (*doc.ents, *doc.spans.get(GIVEN_LINKS, ())),
    )


def by_table(examples: Iterable[Example]) -> dict[str | None, list[Example]]:
    """The examples under the path of their table, or under None if they name none."""
    groups: dict[str | None, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.reference.user_data.get(OWN_KB), []).append(example)
    return groups


class Corpora:
    """Checks the files up front: spaCy's reader only warns of a wrong path, and names none.

    `sections` are names such as "corpora.train". `files` lists their files and their tables.
    """

    def __init__(self, config: Config, sections: Iterable[str]) -> None:
        self._config = config
        files = (path for name in dict.fromkeys(sections) for path in self._files(name))
        self.files = list(dict.fromkeys(files))

    def read(self, section: str, nlp: Language) -> list[Example]:
        """The examples of a config section, such as "corpora.train".

        Raises:
            He2eelError: There are none, or one names no table and the linker has no KB.
        """
        (corpus,) = resolve_dot_names(nlp.config.interpolate(), [section])
        if not (examples := list(corpus(nlp))):
            raise He2eelError(f"[{section}] holds no documents.")
        if None in by_table(examples) and find_linker(nlp).kb_if_any is None:
            raise He2eelError(
                f"he2eel has no knowledge base, and [{section}] has texts that name no table. "
                'Pass --paths.kb, or give each text a "kb".'
            )
        return examples

    def _files(self, name: str) -> Iterator[Path]:
        if (role := name.removeprefix("corpora.")) == name:
            raise He2eelError(f'A corpus is named by its section, as in "corpora.{name}".')
        if (section := self._config.get("corpora", {}).get(role)) is None:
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
        is_ours = reader == _OUR_READER
        folders = own_tables.table_folders(path, section.get("split")) if is_ours else []
        yield from (folder.table for folder in folders)
        for part in [folder.texts for folder in folders] or corpus_parts(path):
            yield from brat_files(part) if part.is_dir() or part.suffix == ".ann" else [part]
            if (tables := named_tables(part)) and not is_ours:
                raise He2eelError(
                    f'The texts of {part} name their tables. Set @readers = "{_OUR_READER}" '
                    f"in [{name}]."
                )
            yield from tables
