"""Bounds on what is read, far above real use. docs/limits.md states them."""

from spacy_he2eel.errors import He2eelError

MAX_FIELD_CHARS = 131_072  # Of an entity.
# Room for a text of a million characters with its tokens, spans and candidates.
MAX_LINE_CHARS = 32_000_000
MAX_JSON_DEPTH = 100
MAX_NIF_CHARS = 100_000_000
MAX_PARSED_BYTES = 250_000_000  # Of a JSON or Turtle file, which is parsed in memory.
MAX_XML_ENTITY_CHARS = 1_000
MAX_WORKBOOK_BYTES = 1_000_000_000


def check_field(value: str, field: str) -> str:
    """Return `value`, or raise a He2eelError that names `field` if it is too long."""
    if len(value) > MAX_FIELD_CHARS:
        raise He2eelError(
            f"{field} has {len(value):,} characters, and the limit is {MAX_FIELD_CHARS:,}"
        )
    return value
