"""A long job meets a dead worker, a signal or a closed pipe."""

import multiprocessing.util
import os
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import mishaps
import psutil
import pytest
import srsly
import tiny
from tqdm import tqdm

from spacy_he2eel.cli import stopping
from spacy_he2eel.cli.main import main
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replacing
from spacy_he2eel.kb.database import Database
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.stages import ReinforcementStage

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)  # CUDA cannot be forked.

LINES = [f"Norvik Bank {number}" for number in range(12)]
STUCK = LINES[8]


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch, table, device):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("spacy_he2eel.jobs.link._BATCH_DOCS", 1)
    monkeypatch.setattr("spacy_he2eel.jobs.match._PAGE_NAMES", 1)
    Path("in.txt").write_text("\n".join(LINES))
    for folder in ("tmp", "out"):
        Path(folder).mkdir()


@pytest.fixture(params=["link", "match"])
def job(request, trained):
    lines = ["--input-format", "lines"] * (request.param == "link")
    return [request.param, "in.txt", *lines, "--model", trained, "--kb", "entities.csv"]


def until(holds):
    """The deadline only keeps a failure from hanging the suite."""
    deadline = time.monotonic() + 60
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def get_stuck(*_):
    Path(f"{os.getpid()}.stuck").touch()
    time.sleep(600)


def stick_at_a_line():
    predict, match = Linker.predict, Linker.match
    Linker.predict = lambda self, docs: (get_stuck if docs[0].text == STUCK else predict)(
        self, docs
    )
    Linker.match = lambda self, names, **options: (
        get_stuck() if STUCK in names else match(self, names, **options)
    )


def stuck_process():
    return int(until(lambda: list(Path().glob("*.stuck")))[0].stem)


def group(leader):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found


@contextmanager
def running(*arguments, prepare=stick_at_a_line, stdout=os.devnull):
    """The command, in a process group of its own. Its errors go to a file."""

    def run():
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        tempfile.tempdir, sys.argv = str(Path("tmp").resolve()), ["he2eel", *map(str, arguments)]
        with open(stdout, "w") as sys.stdout, open("errors", "w", 1) as sys.stderr:  # noqa: PTH123
            prepare()
            try:
                main()
            except SystemExit as ending:
                multiprocessing.util._exit_function()  # As the interpreter would.
                os._exit(ending.code)

    pid = mishaps.start(run)
    try:
        yield pid
    finally:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def ending(pid):
    """Its status, once it and all its workers are gone."""
    until(lambda: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    until(lambda: not group(pid))
    return mishaps.outcome(pid)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def n_done():
    path = Path("out/a.jsonl.progress")
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


STOPS = {
    "a worker dies": (2, lambda job, stuck: os.kill(stuck, signal.SIGKILL), 1),
    "SIGTERM": (2, lambda job, stuck: os.kill(job, signal.SIGTERM), -signal.SIGTERM),
    "SIGTERM to all": (2, lambda job, stuck: os.killpg(job, signal.SIGTERM), -signal.SIGTERM),
    "Ctrl-C": (2, lambda job, stuck: os.killpg(job, signal.SIGINT), -signal.SIGINT),
    "a hang-up": (1, lambda job, stuck: os.kill(job, signal.SIGHUP), -signal.SIGHUP),
}


@pytest.mark.parametrize("how", STOPS)
def test_a_stopped_job_leaves_only_its_progress_and_goes_on_from_it(job, how, monkeypatch):
    n_process, stop, status = STOPS[how]
    with running(*job, "--output", "out/a.jsonl", "--n-process", n_process) as pid:
        stuck = stuck_process()
        until(lambda: n_done() == LINES.index(STUCK))
        assert names_in("tmp") and len(group(pid)) == (3 if n_process == 2 else 1)
        stop(pid, stuck)
        assert ending(pid) == status
    errors = Path("errors").read_text()
    assert "--resume" in errors and "Traceback" not in errors
    assert ("Error: A worker process died" in errors) == ("Error" in errors) == (status == 1)
    assert names_in("tmp") == [] and names_in("out") == ["a.jsonl.progress"]

    unbroken, calls = tiny.he2eel(*job).stdout, []
    method = getattr(Linker, name := "predict" if job[0] == "link" else "match")
    monkeypatch.setattr(Linker, name, lambda *a, **k: calls.append(1) or method(*a, **k))
    tiny.he2eel(*job, "--output", "out/a.jsonl", "--resume")
    assert len(calls) == len(LINES) - LINES.index(STUCK)
    assert Path("out/a.jsonl").read_text() == unbroken and names_in("out") == ["a.jsonl"]


def test_a_killed_job_loses_its_workers_and_a_later_run_clears_its_files(job):
    def any_later_run():
        with running("cache") as other:
            assert ending(other) == 0

    with running(*job, "--output", "out/a.jsonl", "--n-process", 2) as pid:
        stuck_process()
        Path("tmp/he2eel-notes.lock").touch()
        in_use = names_in("tmp")
        any_later_run()
        assert names_in("tmp") == in_use
        os.kill(pid, signal.SIGKILL)
        assert ending(pid) == -signal.SIGKILL
    assert len(names_in("tmp")) > 1
    any_later_run()
    assert names_in("tmp") == ["he2eel-notes.lock"]


def test_a_closed_pipe_ends_the_job_quietly(job):
    reader, writer = os.pipe()
    os.close(reader)
    with running(*job, "--n-process", 2, stdout=writer) as pid:
        os.close(writer)
        assert ending(pid) == -signal.SIGPIPE
    assert Path("errors").read_text() == "" and names_in("tmp") == []


def test_a_job_runs_with_its_output_and_errors_closed(job):
    def prepare():
        sys.stdout = sys.stderr = None  # As Python starts under >&- 2>&-.

    with running(*job, "--output", "out/a.jsonl", prepare=prepare) as pid:
        assert ending(pid) == 0
    assert len(list(srsly.read_jsonl("out/a.jsonl"))) == len(LINES)


def test_an_error_in_a_worker_is_the_jobs_own(job, monkeypatch):
    def refuse(*_, **__):
        raise He2eelError("No such luck.")

    monkeypatch.setattr(Linker, "predict" if job[0] == "link" else "match", refuse)
    with pytest.raises(He2eelError, match="No such luck"):
        tiny.he2eel(*job, "--n-process", 2)


def test_match_resumes_only_its_own_work(trained):
    job = ["match", "in.txt", "--model", trained, "--output", "out/a.jsonl"]
    with running(*job) as pid:
        os.kill(stuck_process(), signal.SIGKILL)
        ending(pid)
    for more, cause in {(): "Pass --resume", ("--resume", "--no-allow-nil"): "allow-nil"}.items():
        with pytest.raises(He2eelError, match=cause):
            tiny.he2eel(*job, *more)
    with pytest.raises(He2eelError, match="cannot be resumed"):
        tiny.he2eel("link", *job[1:], "--resume")


def test_a_signal_ends_a_statement_that_would_take_for_ever():
    def endless(self, folder):
        with replacing(folder / "kb.sqlite") as unfinished:
            unfinished.touch()
            Path(f"{os.getpid()}.stuck").touch()
            sql = "WITH n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
            sqlite3.connect(":memory:").execute(sql)

    def prepare():
        Database.save, stopping._GRACE_SECONDS = endless, 0.2

    with running("kb", "build", "out", "--entities", "entities.csv", prepare=prepare) as pid:
        process = psutil.Process(stuck_process())
        start = process.cpu_times().user
        until(lambda: process.cpu_times().user > start + 0.05)
        os.kill(pid, signal.SIGTERM)
        assert ending(pid) == 128 + signal.SIGTERM
    assert names_in("tmp") == [] and set(names_in("out")) <= {".lock"}


def test_stopped_training_goes_on_and_draws_no_bar_in_a_file(tmp_path, bert):
    texts = tiny.sentences(6, seed=0)
    config = tiny.write_project(
        tmp_path, encoder=bert, entities=tiny.ENTITIES, train=texts, dev=texts[:2], settings={}
    )

    def prepare():
        ReinforcementStage.run_epoch = get_stuck

    with running("train", config, "--output", "out", prepare=prepare) as pid:
        os.kill(stuck_process(), signal.SIGTERM)
        assert ending(pid) == -signal.SIGTERM
    assert names_in("tmp") == [] and names_in("out") == ["log.jsonl", "model-best", "model-last"]
    errors = Path("errors").read_bytes()
    assert b"supervised 1 " in errors and b"--resume" in errors and b"\r" not in errors
    first = next(srsly.read_jsonl("out/log.jsonl"))
    log = tiny.train(config, Path("out"), "--resume")
    assert log[0] == first and [row["stage"] for row in log] == ["supervised", "rl", "tuning"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_bar_is_drawn_only_on_a_terminal(job, is_terminal):
    def prepare():
        start = tqdm.__init__
        tqdm.__init__ = lambda *a, **k: start(*a, **k | {"delay": 0})
        sys.stderr.isatty = lambda: is_terminal

    with running(*job, prepare=prepare) as pid:
        assert ending(pid) == 0
    errors = Path("errors").read_text()
    bars = ("entities.csv", "indexing", "docs" if job[0] == "link" else "names")
    assert all(bar in errors for bar in bars) if is_terminal else errors == ""
