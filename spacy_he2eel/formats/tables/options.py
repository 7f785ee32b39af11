"""The options of an entity table, checked."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from spacy_he2eel.errors import He2eelError

FOR_TABLES = ("separator", "merge", "skip_bad_rows")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Options(NamedTuple):
    """One that is not given is falsy."""

    separator: str = ""
    merge: bool = False
    skip_bad_rows: bool = False
    language: str = ""
    branch: tuple[str, ...] = ()

    @classmethod
    def parse(cls, pairs: Sequence[str]) -> Self:
        """The options from NAME=VALUE strings. A switch needs no value, and `branch` may repeat.

        Raises:
            He2eelError: A name is unknown, or a value is missing, wrong or one of two.
        """
        chosen: dict[str, Any] = {}
        for pair in pairs:
            name, equals, typed = pair.partition("=")
            name = name.strip().lower().replace("-", "_")
            if name not in cls._fields:
                raise He2eelError(
                    f"--kb-option and kb_options take {', '.join(cls._fields)}, not {name!r}."
                )
            value = _value(name, typed if equals else None)
            if name == "branch":
                chosen[name] = (*chosen.get(name, ()), value)
            elif chosen.setdefault(name, value) != value:
                raise He2eelError(f"The option {name} takes one value, and was given two.")
        return cls(**chosen)

    def allow(self, names: Sequence[str], what: str) -> None:
        """Raise He2eelError if an option outside `names` is set. `what` starts the message."""
        for name in self._fields:
            if getattr(self, name) and name not in names:
                raise He2eelError(
                    f"{what}, so the option {name} (--kb-option, kb_options) does not apply. "
                    f"It takes {', '.join(names)}."
                )


def how_to_give(name: str, value: str | bool) -> str:
    """For a message: how to set an option, on the command line and in Python."""
    flag = f"{name}=true" if value is True else f'"{name}={value}"'
    setting = "True" if value is True else json.dumps(value)
    return f'--kb-option {flag} (in Python, kb_options={{"{name}": {setting}}})'


def _value(name: str, typed: str | None) -> str | bool:
    if name in ("merge", "skip_bad_rows"):
        if (truth := _TRUTHS.get("true" if typed is None else typed.strip().lower())) is None:
            raise He2eelError(f"The option {name} is true or false, not {typed!r}.")
        return truth
    if not (value := typed if name == "separator" else (typed or "").strip()):
        raise He2eelError(f"The option {name} needs a value, as in --kb-option {name}=VALUE.")
    return value
