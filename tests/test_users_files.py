"""The user's files are not written over, and what we make on the way is for the user alone."""

import json
import os
import stat
import sys
from pathlib import Path

import pytest
import tiny
from dumps import write_wiki
from quick_commands import _one_pipeline, run  # noqa: F401

from spacy_he2eel.cli.main import app
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replace_text, replacing, replacing_together
from spacy_he2eel.formats.outputs.label_studio import write_tasks
from spacy_he2eel.formats.wiki.wikipedia_titles import Titles
from spacy_he2eel.jobs.progress import Progress
from spacy_he2eel.temporary import temporary_folder

TEXTS = '{"text": "We met Café Lumo."}\n'
posix_only = pytest.mark.skipif(os.name != "posix", reason="has modes")


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    Path("texts.jsonl").write_text(TEXTS, encoding="utf-8")
    for name in ("labels.jsonl", "labels.spacy"):
        tiny.write_corpus(Path(name), tiny.sentences(2, seed=0))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(
    "arguments",
    [
        "link texts.jsonl --output labels.jsonl",
        "link texts.jsonl --output export.json",
        "match texts.jsonl --text-column text --output labels.jsonl",
        "convert labels.spacy labels.spacy --label ORG",
        "evaluate starter labels.spacy --output labels.jsonl",
        "evaluate starter labels.spacy --report same.html",
        "baseline entities.csv labels.jsonl --dev labels.spacy --output entities.csv",
        "baseline entities.csv labels.jsonl --dev labels.spacy --output labels.spacy",
        "benchmark starter labels.spacy --output labels.spacy",
    ],
)
def test_inputs_and_labels_are_not_written_over(arguments):
    Path("export.json").write_text(json.dumps([{"id": 1, "annotations": [], "data": {}}]))
    Path("same.html").hardlink_to("labels.spacy")
    before = contents()
    with pytest.raises(He2eelError, match="would be overwritten"):
        tiny.he2eel(*arguments.split())
    assert contents() == before


@pytest.mark.parametrize("command", ["link", "match"])
def test_standard_input_is_not_written_over(monkeypatch, command):
    arguments = [command, "-", "--output", "texts.jsonl"]
    assert "piped in" in run(*arguments, stdin=TEXTS).messages
    with Path("texts.jsonl").open() as file, pytest.raises(He2eelError, match="an input too"):
        monkeypatch.setattr(sys, "stdin", file)
        app(arguments)
    assert Path("texts.jsonl").read_text(encoding="utf-8") == TEXTS


@pytest.mark.parametrize(
    "arguments",
    [f"link - --input-format jsonl --output o.{kind}" for kind in ("jsonl", "csv", "json")]
    + [f"match - --output o.{kind}" for kind in ("jsonl", "csv")],
)
def test_a_command_replaces_its_own_results(arguments):
    for text in ('{"text": "Norvik Bank", "annotations": []}', TEXTS, TEXTS):
        assert run(*arguments.split(), stdin=text) == (0, [], "")


def test_a_labelling_config_is_replaced_only_until_it_is_edited():
    def write(label):
        span = {"start": 0, "end": 1, "kb_id": "E1", "label": label}
        write_tasks([{"text": label, "spans": [span]}], Path("tasks.json"), None)
        return Path("tasks.xml").read_text()

    write("ORG")
    Path("tasks.xml").write_text(edited := write("FAC").replace("Which entity", "What"))
    assert '"FAC"' in edited and write("FAC") == edited
    with pytest.warns(UserWarning, match="Add a Label for PERSON"):
        assert write("PERSON") == edited
    assert "PERSON" in Path("tasks.json").read_text()


@posix_only
def test_a_jobs_progress_and_locks_are_private():
    with Progress(Path("job/out.jsonl"), {}).opened(resume=False), temporary_folder() as folder:
        made = [*Path("job").iterdir(), folder.with_suffix(".lock")]
        assert list(map(mode, made)) == [0o600] * 3


@posix_only
def test_a_file_is_private_until_it_is_whole_and_then_keeps_the_earlier_mode():
    replace_text(Path("a"), "first")
    assert mode("a") == 0o644
    Path("a").chmod(0o640)
    with replacing(Path("a")) as unfinished:
        unfinished.write_text("second")
        assert mode(unfinished) == 0o600
    assert mode("a") == 0o640
    with replacing_together(Path()) as unfinished:
        for name in "ab":
            (unfinished / name).write_text("third")
        assert mode(unfinished) == 0o700
    assert (mode("a"), mode("b")) == (0o640, 0o644)


@posix_only
def test_the_spool_of_a_wiki_is_private(monkeypatch):
    modes, draw = [], Titles.draw

    def look(*arguments, **options):
        modes.extend(map(mode, Path("kb").rglob("*")))
        draw(*arguments, **options)

    monkeypatch.setattr(Titles, "draw", look)
    dump = write_wiki(Path("wiki.xml"), {"Norvik": "'''Norvik''' is a [[bank]]."})
    tiny.he2eel("kb", "wikipedia", dump, "kb", "--n-process", 1)
    assert set(modes) == {0o700, 0o600} and mode("kb/kb.sqlite") == 0o644


@pytest.mark.parametrize("name", ["a.ttl", "a.cfg"])
def test_utf_16_is_named_in_an_ontology_and_a_config(write, tmp_path, name):
    path = write(name, "<http://a> <http://b> <http://c> .".encode("utf-16"))
    command = ("kb", "info", path) if name == "a.ttl" else ("train", path, "--output", tmp_path)
    with pytest.raises(He2eelError, match="UTF-16"):
        tiny.he2eel(*command)
