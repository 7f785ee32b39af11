"""What a command may not write over. Naming any other file as an output asks to replace it."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from spacy_he2eel.errors import He2eelError


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise He2eelError if an output is a folder, a repeat, an input or labelled text.

    Call it before the work, so that none is lost. A None is passed over.
    """
    from spacy_he2eel.formats.outputs.earlier import refuse_to_replace_labels

    sources, named = list(filter(None, inputs)), set[Path]()
    for output in filter(None, outputs):
        if output.is_dir():
            raise He2eelError(f"{output} is a folder. Name a file to write.")
        if output.resolve() in named:
            raise He2eelError(f"{output} is named twice, and would be overwritten.")
        named.add(output.resolve())
        if output.is_file():
            for source in sources:
                _refuse_an_input(output, source)
            refuse_to_replace_labels(output)


def _refuse_an_input(output: Path, source: Path) -> None:
    from spacy_he2eel.formats.lines import STDIN
    from spacy_he2eel.formats.outputs.earlier import may_be_piped_in

    status, is_stdin = None, str(source) == STDIN
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if is_stdin else source.expanduser().stat()
    if status and os.path.samestat(status, output.stat()):
        raise He2eelError(f"{output} is an input too, and would be overwritten. Name another file.")
    is_pipe = stat.S_ISFIFO(status.st_mode) if status else is_stdin
    if is_pipe and may_be_piped_in(output):
        raise He2eelError(
            f"{output} holds no earlier results, and may be what is piped in. Name another file "
            "to write, or delete it."
        )
