"""`link` and `match` on one untrained pipeline that stays loaded, for tests of their files."""

import json
from typing import NamedTuple

import pytest
import spacy
import tiny
from typer import Typer
from typer.testing import CliRunner

from spacy_he2eel.cli.link import link
from spacy_he2eel.cli.main import app
from spacy_he2eel.cli.match import match
from spacy_he2eel.errors import He2eelError

_QUICK = Typer()  # Each call builds the parser of every command.
_QUICK.command()(link)
_QUICK.command()(match)


class Ran(NamedTuple):
    status: int
    records: list
    messages: str

    def column(self, name="text"):
        return [record[name] for record in self.records]


def run(*arguments, stdin=None):
    result = CliRunner().invoke(
        _QUICK if arguments[0] in ("link", "match") else app, list(map(str, arguments)), stdin
    )
    if result.exception and not isinstance(result.exception, He2eelError | SystemExit):
        raise result.exception
    error = f"Error: {result.exception}" if result.exit_code == 1 else ""
    records = list(map(json.loads, result.stdout_bytes.splitlines()))
    return Ran(result.exit_code, records, result.stderr + error)


@pytest.fixture(scope="module", autouse=True)
def _one_pipeline(bert, tmp_path_factory):
    (table := tmp_path_factory.mktemp("quick") / "kb.csv").write_text(tiny.ENTITIES, "utf-8")
    nlp = spacy.blank("xx")
    linker = nlp.add_pipe("he2eel", config={**tiny.linker_config(bert, table), "device": "cpu"})
    nlp.initialize()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spacy_he2eel.pipeline.loading.load_pipeline", lambda *_, **__: (nlp, linker))
        yield
