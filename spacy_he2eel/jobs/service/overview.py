"""What the service tells of itself: its table, and the command that learns from a review."""

import shlex
from hashlib import sha256
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple, Self

from spacy.language import Language

from spacy_he2eel.episode.language import ENGLISH
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.starter import DEMO_KB, STARTER

REVIEWED = "reviewed.jsonl"
_NAMES_READ = 10_000


class Overview(NamedTuple):
    """Of a KB. `digest` is of its ids and names, so other edits leave it as it is."""

    size: int | None = None
    digest: str = "entity"
    example: str = ""

    @classmethod
    def of(cls, store: Store) -> Self:
        """Only its first rows are read."""
        rows = list(islice(store.names(), _NAMES_READ))
        first, second, third = (rows[len(rows) * n // 3][1] if rows else "" for n in range(3))
        example = f"The report mentions {first} and {second}.\nWe also read about {third}."
        return cls(len(store), sha256(repr((len(store), rows)).encode()).hexdigest()[:16], example)


class Served(NamedTuple):
    """The table's name, and the command that fine-tunes on the page's download."""

    table: str = "the knowledge base"
    command: str = f"he2eel fine-tune {REVIEWED} --kb TABLE --output my-linker"

    @classmethod
    def of(
        cls,
        nlp: Language,
        linker: Linker,
        model: str,
        kb: Path | None,
        reading: Reading,
        *,
        with_paths: bool,
    ) -> Self:
        """From the options of `serve`. Without `with_paths`, no folder's name is given away."""

        def shown(path: Path) -> str:
            return str(path) if with_paths else path.name

        table = "the demo table" if model == STARTER else f"the table of {shown(Path(model))}"
        own = DEMO_KB if nlp.path is None else nlp.path / linker.name / "kb"
        words = ["he2eel", "fine-tune", REVIEWED, "--kb", shown(kb or own)]
        words += [word for column in reading.columns for word in ("--column", column)]
        words += [word for option in reading.options for word in ("--kb-option", option)]
        words += ["--lang", nlp.lang] if nlp.lang and nlp.lang != ENGLISH else []
        words += ["--components.he2eel.pretrained", shown(Path(model))] * (model != STARTER)
        outputs = ("my-linker" + f"-{n}" * (n > 1) for n in count(1))
        words += ["--output", next(name for name in outputs if not Path(name).exists())]
        return cls(kb.name if kb else table, shlex.join(words))
