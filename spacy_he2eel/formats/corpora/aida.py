"""AIDA's TSV: a token on each line, with B or I, the mention and its entity where it is in one."""

import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.records import LabelledText, Mention, check_growth
from spacy_he2eel.formats.lines import place, read_lines

SPLITS = ("train", "dev", "test")

_START = re.compile(r"-DOCSTART-\s*\(?(?P<id>(\d*(?P<part>test[ab]))?.*?)\)?")
_SPLIT_OF_PART = {None: "train", "testa": "dev", "testb": "test"}
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_NO_ENTITY = "--NME--"


@dataclass
class _Document:
    id: str
    split: str
    place: str
    tokens: list[str] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    next_char: int = 0

    def add(self, cells: list[str], where: str) -> None:
        token, tag, _, entity = (*cells, "", "", "")[:4]
        start, end = self.next_char, self.next_char + len(token)
        check_growth(end, where)
        if token and tag == "B":
            kb_id = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), entity)
            # Java escapes a rare character as two halves.
            kb_id = kb_id.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self.mentions.append(Mention(start, end, NIL if kb_id == _NO_ENTITY else kb_id))
        elif token and tag == "I" and self.mentions and self.mentions[-1].end_char == start - 1:
            self.mentions[-1] = self.mentions[-1]._replace(end_char=end)
        elif not token or " " in token or tag not in ("", "O"):
            raise He2eelError(
                f"{where}: expected a token alone, or with a tab and B, or I after a B, "
                f"but found {reprlib.repr(cells)}"
            )
        self.tokens.append(token)
        self.next_char = end + 1


def read_aida(path: Path, split: str | None) -> Iterator[LabelledText]:
    """Yield the labelled text of each document in an AIDA file.

    The text is the tokens with spaces between. `split` chooses where the file has several.

    Raises:
        He2eelError: The file has several splits and `split` is none of them, or it holds another
            one.
    """
    held = {document.split for document in _read_documents(path)}
    if len(held) > 1 and split not in held:
        raise He2eelError(
            f"{path} holds several of AIDA's splits: {', '.join(s for s in SPLITS if s in held)}. "
            "Choose one of these with --split, or with `split` in a config."
        )
    # Plain ids say nothing of a split: a user's own dev file has them too.
    if split and held in ({"dev"}, {"test"}) and split not in held:
        raise He2eelError(f"{path} holds AIDA's {min(held)} split, where {split} is wanted.")
    for document in _read_documents(path):
        if len(held) == 1 or document.split == split:
            text = " ".join(document.tokens)
            yield LabelledText(document.id, text, document.mentions, document.place)


def _read_documents(path: Path) -> Iterator[_Document]:
    document = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        if start := _START.fullmatch(line.strip()):
            if document:
                yield document
            id = start["id"] or str(number)
            document = _Document(id, _SPLIT_OF_PART[start["part"]], place(path, number))
        elif document:
            document.add([cell.strip() for cell in line.split("\t")], place(path, number))
        else:
            raise He2eelError(
                f"{place(path, number)}: {reprlib.repr(line.strip())} is not AIDA's TSV, in "
                "which each document starts with a line like -DOCSTART- (1 EU)"
            )
    if document:
        yield document
