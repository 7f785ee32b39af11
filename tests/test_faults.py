"""Kills, full disks and other writers."""

import os
import shutil
import signal
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest
import spacy
import srsly
import tiny
from dumps import held
from mishaps import DONE, REFUSED, killed_at, outcome, start, with_room_for
from spacy.tokens import DocBin
from tiny import he2eel, links

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import finish_replacing, latest, replacing_together

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)  # CUDA cannot be forked.

MORE = "id,name\n" + "".join(f"N{n},Newcomer {n}\n" for n in range(300))


class Change(NamedTuple):
    """`work` changes the folder "target", whose state `read` returns."""

    work: object
    read: object


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("more.csv").write_text(MORE)
    Path("scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture(params=["kb build", "kb add", "kb remove", "save", "convert"])
def change(request, trained, linker):
    """The folder "earlier" holds the version before it."""
    if request.param == "convert":
        Path("earlier").mkdir()
        tiny.write_corpus(Path("earlier/a.spacy"), ["it rained"])
        source = tiny.write_corpus(Path("a.jsonl"), tiny.sentences(40, seed=0))
        return Change(
            lambda: he2eel("convert", source, "target/a.spacy", "--lang", "xx"),
            lambda: len(DocBin().from_disk("target/a.spacy")),
        )
    if request.param == "save":
        shutil.copytree(trained / "he2eel", "earlier")
        linker.kb.add("E9", name="Zorblat")
        linker.tuning = type(linker.tuning)(threshold=0.125)
        next(linker.agent.high_level.parameters()).data += 1
        reader = tiny.load(trained).get_pipe("he2eel")

        def read():
            weight = next(reader.from_disk("target").agent.high_level.parameters())
            return weight.sum().item(), reader.tuning, len(reader.kb)

        return Change(lambda: linker.to_disk("target"), read)
    shutil.copytree(trained / "he2eel" / "kb", "earlier")
    arguments = {"build": ["--entities", "more.csv"], "add": ["more.csv"], "remove": ["E1", "E2"]}
    verb = request.param.split()[1]

    def read():
        he2eel("kb", "info", "target")
        return held("target")

    return Change(lambda: he2eel("kb", verb, "target", *arguments[verb]), read)


def restore():
    shutil.rmtree("target", ignore_errors=True)
    shutil.copytree("earlier", "target")


def versions(change):
    restore()
    before = change.read()
    change.work()
    assert change.read() != before
    return before, change.read()


def leftovers():
    return [path for path in Path("target").rglob(".*") if path.name != ".lock"]


def test_a_kill_at_any_step_leaves_one_whole_version(change, scratch, record_property):
    before, after = versions(change)
    for step in count():
        restore()
        if (ending := killed_at(step, change.work, scratch)) == DONE:
            break
        assert ending == -signal.SIGKILL
        if (state := change.read()) != after:
            assert state == before
            change.work()
            assert change.read() == after and not leftovers()
    assert step > 3 and change.read() == after
    record_property("kills", step)


@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "kill in a write"])
def test_a_write_that_stops_partway_leaves_the_earlier_version(change, scratch, is_killed):
    before, _ = versions(change)
    largest = max(
        path.stat().st_size for path in Path("target").rglob("*") if path.suffix != ".index"
    )
    for n_bytes in (10, largest // 2, largest - 10):
        restore()
        ending = with_room_for(n_bytes, change.work, scratch, is_killed=is_killed)
        assert ending == (-signal.SIGXFSZ if is_killed else REFUSED)
        assert change.read() == before
        assert is_killed or not leftovers()


def test_a_folder_that_is_being_replaced_is_never_seen_half_deleted(scratch, device):
    def save(text):
        with replacing_together(Path("run")) as unfinished:
            (unfinished / "model").mkdir()
            for name in "abc":
                (unfinished / "model" / name).write_text(text)

    def read(folder):
        return [path.read_text() for path in folder.iterdir()]

    model = Path("run/model")
    for step in count():
        save("old")
        if killed_at(step, lambda: save("new"), scratch) == DONE:
            break
        assert not model.exists() or read(model) in (["old"] * 3, ["new"] * 3)
        current = read(latest(Path("run"), "model"))
        finish_replacing(Path("run"))
        assert read(model) == current and list(Path("run").iterdir()) == [model]
    assert step > 3 and read(model) == ["new"] * 3


@pytest.fixture
def config(tmp_path, bert):
    texts = tiny.sentences(6, seed=0)
    settings = {"stages.supervised.epochs": 2, "stages.rl": {"epochs": 2, "steps_per_epoch": 3}}
    return tiny.write_project(
        tmp_path,
        encoder=bert,
        entities=tiny.ENTITIES,
        train=texts,
        dev=texts[:2],
        settings=settings,
    )


def results(output):
    log = [{**row, "seconds": 0} for row in srsly.read_jsonl(output / "log.jsonl")]
    models = ("model-best", "model-last")
    return log, [(output / name / "he2eel/agent.safetensors").read_bytes() for name in models]


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(
    config, scratch, device, record_property
):
    def is_a_checkpoints_step(event, arguments):
        return event == "os.rename" and Path(arguments[1]).parent.name == "broken"

    def contents(folder):
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return tuple((path.relative_to(folder), path.read_bytes()) for path in files)

    tiny.train(config, Path("unbroken"))
    work, n_kills, step = lambda: tiny.train(config, Path("broken"), "--resume"), 0, 0
    loaded = set()  # Most kills leave the pipelines as they were.
    # Each try gets one rename further, until it finishes an epoch. Then the next starts over.
    while (ending := killed_at(step, work, scratch, counts=is_a_checkpoints_step)) != DONE:
        assert ending == -signal.SIGKILL
        n_kills, step = n_kills + 1, (step + 1) % 6
        for folder in Path("broken").glob("model-*"):
            if (state := contents(folder)) not in loaded:
                spacy.load(folder)
                loaded.add(state)
    assert n_kills > 10
    assert results(Path("broken")) == results(Path("unbroken"))
    record_property("kills", n_kills)


def test_a_full_disk_leaves_the_last_checkpoint_to_resume_from(config, scratch, device):
    def is_the_log(event, arguments):
        return event == "os.rename" and Path(arguments[1]).name == "log.jsonl"

    def work():
        tiny.train(config, Path("broken"), "--resume")

    tiny.train(config, Path("unbroken"))
    killed_at(0, work, scratch, counts=is_the_log)
    weights = Path("broken/model-last/he2eel/agent.safetensors")
    before = weights.read_bytes()
    assert with_room_for(len(before) // 2, work, scratch) == REFUSED
    assert weights.read_bytes() == before and not list(Path("broken").glob(".*"))
    work()
    assert results(Path("broken")) == results(Path("unbroken"))


def test_readers_keep_linking_while_two_processes_add_entities(trained, nlp, linker):
    shutil.copytree(trained / "he2eel" / "kb", "kb")
    linker.set_kb("kb")
    size, n_adds = len(linker.kb), 12

    def adder(name):
        for number in range(n_adds):
            Path(f"{name}.csv").write_text(f"id,name\n{name}{number},Newcomer {name}{number}\n")
            he2eel("kb", "add", "kb", f"{name}.csv")

    writers, first, sizes = [start(lambda n=name: adder(n)) for name in "AB"], linker.kb, []
    while any(
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None for pid in writers
    ):
        for kb in (first, "kb"):  # One reader that stays, and one that opens it anew.
            linker.set_kb(kb)
            assert links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]
        sizes.append(len(linker.kb))
    assert list(map(outcome, writers)) == [DONE, DONE]
    assert sizes and sizes == sorted(sizes)
    linker.set_kb("kb")
    assert (len(first), len(linker.kb)) == (size, size + 2 * n_adds)


@pytest.mark.parametrize("source", ["pipeline", "folder", "table"])
def test_editing_a_loaded_kb_changes_nothing_on_disk(trained, table, source, device):
    shutil.copytree(trained, "mine/model")
    he2eel("kb", "build", "mine/kb", "--entities", shutil.copy(table, "mine"))

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path("mine").rglob("*")}

    before = files()
    kb = {"pipeline": None, "folder": "mine/kb", "table": "mine/entities.csv"}[source]
    nlp = tiny.load("mine/model", kb=kb)
    nlp.get_pipe("he2eel").kb.add("E9", name="Zorblat")
    nlp.get_pipe("he2eel").kb.remove("E3")
    nlp.to_disk("saved")
    assert links(nlp("Zorblat rose.")) == [("Zorblat", "E9")]
    assert files() == before
    with pytest.raises(He2eelError, match="not a KB folder"):
        he2eel("kb", "add", "mine/entities.csv", "more.csv")


def test_saving_a_component_spares_the_other_files_in_its_folder(linker):
    linker.to_disk(".")
    assert Path("more.csv").read_text() == MORE
