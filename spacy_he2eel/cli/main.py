"""The he2eel command: its subcommands, and how problems reach the user."""

import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from typer import Typer

from spacy_he2eel.cli import kb
from spacy_he2eel.cli.baseline import baseline
from spacy_he2eel.cli.benchmark import benchmark, check_gpu
from spacy_he2eel.cli.cache import cache
from spacy_he2eel.cli.convert import convert
from spacy_he2eel.cli.evaluate import evaluate
from spacy_he2eel.cli.link import link
from spacy_he2eel.cli.link_ray import link_ray
from spacy_he2eel.cli.match import match
from spacy_he2eel.cli.serve import serve
from spacy_he2eel.cli.stopping import is_stopping, stopping_cleanly
from spacy_he2eel.cli.train import fine_tune, train
from spacy_he2eel.cli.why import why
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.temporary import clear_abandoned

# At Python's 700, the collector takes a sixth of the time that torch and spaCy take to import.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = Typer(
    help="End-to-end entity linking for spaCy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(kb.app, name="kb")
app.command()(convert)
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_WITH_OVERRIDES)(fine_tune)
app.command(context_settings=_WITH_OVERRIDES)(train)
for command in (evaluate, baseline, link, match, why, serve, link_ray, benchmark, check_gpu, cache):
    app.command()(command)


def main() -> None:
    """Run the command line. A He2eelError or an OSError prints one line and exits with 1."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # It was closed, as by >&-.
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may lack a name's letters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with stopping_cleanly(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            clear_abandoned()
            app(prog_name="he2eel")
        except (He2eelError, OSError) as error:
            if not is_stopping():  # Or the error is only the signal's doing.
                _print_line("Error", error)
            sys.exit(1)


def _show_warning(message: Warning | str, *location: Any, **more: Any) -> None:
    _print_line("Warning", message)


def _print_line(kind: str, message: object) -> None:
    from tqdm import tqdm  # Its write keeps the line clear of a progress bar.

    tqdm.write(f"{kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
