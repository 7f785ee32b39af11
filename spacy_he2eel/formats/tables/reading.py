"""How the user has asked for a table to be read."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from spacy_he2eel.errors import He2eelError


class Reading(NamedTuple):
    """As the flags have them: FIELD=COLUMN, and NAME=VALUE."""

    columns: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    @classmethod
    def of_flags(cls, columns: list[str] | None, options: list[str] | None) -> Self:
        """From the values of --column and --kb-option, which are None if not passed."""
        return cls(tuple(columns or ()), tuple(options or ()))

    @classmethod
    def of(cls, columns: Mapping[str, Any] | None, options: Mapping[str, Any] | None) -> Self:
        """From dicts such as `kb_columns` and `kb_options`. A list gives a pair for each item.

        Raises:
            He2eelError: Either is neither a dict nor None.
        """
        return cls(_pairs(columns, "columns"), _pairs(options, "options"))


AS_IT_IS = Reading()


def _pairs(chosen: Mapping[str, Any] | None, what: str) -> tuple[str, ...]:
    if not isinstance(chosen, Mapping | None):
        raise He2eelError(f"A table's {what} must be a dict, not {chosen!r}.")
    return tuple(
        f"{name}={value}"
        for name, values in (chosen or {}).items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    )
