"""Columns that are joined into one value, as by "{first} {last}"."""

import re
from collections.abc import Sequence

_COLUMN = re.compile(r"\{(\s*+[^{}]++)\}")
_EMPTY_PAIR = re.compile(r'\(\s*\)|\[\s*\]|""')
_COMMAS = re.compile(r"\s*,[\s,]*")


def template_columns(template: str) -> list[str]:
    """The columns that a template names in braces, in order."""
    return _COLUMN.findall(template)


def fill(template: str, texts: Sequence[str]) -> str:
    """The template with `texts` in place of its columns, in order.

    An empty cell takes with it the brackets or the comma that would be left over.
    """
    if not all(texts):
        if not any(texts):
            return ""
        remaining = iter(texts)
        template = _COLUMN.sub(lambda column: column[0] if next(remaining) else "", template)
        template = _COMMAS.sub(", ", _EMPTY_PAIR.sub("", template))
        template = " ".join(template.split()).strip(" ,;:/-")
    filled = filter(None, texts)
    return _COLUMN.sub(lambda _: next(filled), template).strip()
