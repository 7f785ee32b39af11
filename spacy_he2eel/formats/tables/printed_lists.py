"""A list that a program has printed into a cell: as JSON, Python, NumPy, R or PostgreSQL does."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE

_STARTS = ("[", "(", "{", "array(", "c(", "list(", "set()", "character(0)")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NO_TEXT = "None|nan|<NA>|NA"
_ITEM = re.compile(rf"(?P<quoted>{_QUOTED})|(?P<number>\d++)|(?P<gap>\.\.\.)")
_TEXT = rf"np\.str_\((?:{_QUOTED})\)|u?(?:{_QUOTED})|{_NO_TEXT}|\.\.\."
_AFTER_ITEM = r"(?:,\s*+|\s++|(?=[\])}]))"  # NumPy writes no commas.
_TEXTS = rf"(?:(?:{_TEXT}){_AFTER_ITEM})*+"
_LIST = re.compile(
    rf"(?:array\(|list\()?\[\s*+(?P<square>(?:(?:{_TEXT}|\d++){_AFTER_ITEM})*+)\]"
    r"(?:(?:,\s*+dtype=[^()]*+)?\))?"
    rf"|c?\((?P<round>{_TEXTS})\)|\{{(?P<curly>{_TEXTS})\}}|set\(\)|character\(0\)"
)
_SQL_ITEM = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^\s",{}()\[\]]++)')
_SQL_ARRAY = re.compile(rf"\{{(?:(?:{_SQL_ITEM.pattern})(?:,|(?=\}})))++\}}")


def printed_list(text: str) -> list[Any] | None:
    """The items of a list that a program has printed into a cell, or None for any other text.

    "[18F]FDG" is an alias, not a broken list.
    """
    if not text.startswith(_STARTS):
        return None
    items = _parse(text)
    for item in items or ():
        if isinstance(item, str) and (half := SURROGATE.search(item)):
            raise He2eelError(f"{half[0]!r} is half of a character")
    return items


def _parse(text: str) -> list[Any] | None:
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    if found := _LIST.fullmatch(text):
        items = list(_ITEM.finditer(found["square"] or found["round"] or found["curly"] or ""))
        if len(items) > 1 and any(item["gap"] for item in items):
            raise He2eelError(
                'a list has "..." where NumPy left items out. Write it again with `tolist()`'
            )
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(i["quoted"]) if i["quoted"] else i["number"] for i in items]
    if _SQL_ARRAY.fullmatch(text):
        items = list(_SQL_ITEM.finditer(text))
        return [item[2] or re.sub(r"\\(.)", r"\1", item[1]) for item in items]
    return None
