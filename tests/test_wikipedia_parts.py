"""`he2eel kb wikipedia` on a dump in several files, on several cores, and after a kill."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import psutil
import pytest
from dumps import contents, entity, everything, ids, paragraphs, write, write_wiki
from mishaps import REFUSED, killed_at, with_room_for
from tiny import he2eel

from spacy_he2eel.errors import He2eelError

# With these, a few pages fill several batches.
PADDING = f"<!--{'x' * 400_000}-->"
KNOT = "<ref>{{a|[[b|" * 20_000
OPTIONS = ("--dev-paragraphs", 2, "--unlinked-mentions")
WHOLE = {".lock", "kb.sqlite", "paragraphs.jsonl.gz", "dev.jsonl.gz"}


def towns(numbers, padding=PADDING):
    text = "Town {0} is by [[Town {1}]] and [[Old {0}]].\n\nAll are by [[Tarn]].\n* [[Tarn]]"
    pages = {f"Town {n}": text.format(n, n + 1) + padding for n in numbers}
    return pages | {f"Old {n + 5}": f"-> Town {n}" for n in numbers}


def build(*arguments):
    return he2eel("kb", "wikipedia", *arguments)


@pytest.fixture
def parts(tmp_path):
    (folder := tmp_path / "dump").mkdir()
    write_wiki(folder / "a-p1p9.xml", towns(range(9)))
    write_wiki(folder / "a-p10p18.xml", towns(range(9, 18)))
    return folder


@pytest.mark.parametrize(
    "name", ["enwiki-2026-10-01-p{0}p{0}.xml.bz2", "enwiki-latest-pages-articles{0}.xml-p1p9.gz"]
)
def test_published_parts_are_read_in_natural_order(tmp_path, name):
    for n in (2, 10):
        write_wiki(tmp_path / name.format(n), {"Tarn": f"Part {n}.", f"P{n}": f"{n} by [[Tarn]]."})
    files = sorted(tmp_path.iterdir())
    for other in ("SHA256SUMS", "_SUCCESS", "a.xml.bz2-rss.xml", "a-index1.txt-p1p9.bz2"):
        write(tmp_path / other, "No dump.")
    for dump in (files, [tmp_path]):
        build(*dump, kb := tmp_path / "kb")
        assert entity(kb, "Tarn").description == "Part 2."
        assert [record["id"] for record in paragraphs(kb)] == ["P2#1", "P10#1"]


def test_neither_parts_nor_cores_change_the_result(parts, tmp_path):
    build(parts, tmp_path / "one", *OPTIONS, "--n-process", 1)
    build(parts, tmp_path / "three", *OPTIONS, "--n-process", 3)
    assert everything(tmp_path / "one") == everything(tmp_path / "three")
    build(write_wiki(tmp_path / "a.xml", towns(range(18), "")), tmp_path / "small", *OPTIONS)
    assert everything(tmp_path / "one")[0] == everything(tmp_path / "small")[0]
    assert paragraphs(tmp_path / "one") == paragraphs(tmp_path / "small")


def test_thousands_of_entities_and_a_common_ones_contexts(tmp_path):
    listed = "".join(f"\n* [[Town {n}]]" for n in range(10_001))
    text = "\n\n".join(f"A ship left [[Tarn]] for [[Town {n}]]." for n in range(40))
    build(write_wiki(tmp_path / "a.xml", {"Tarn": text + listed}), kb := tmp_path / "kb")
    (tarn, *others), _ = everything(kb)
    assert (len(others), {town.entity.table_count for town in others}) == (10_001, {1})
    assert set(tarn.contexts.values()) == {f"Town {n}" for n in range(32)}


def test_a_long_history_and_cdata_are_not_cut_apart(tmp_path):
    pages = {"Tarn": [f"Draft.{PADDING}"] * 9 + ["A port."], "Ora": "QUOTED", "Vik": "A bay."}
    xml = write_wiki(dump := tmp_path / "a.xml", pages).read_text()
    write(dump, xml.replace("QUOTED", f"<![CDATA[A town. {f'</page>{PADDING}' * 4}]]>"))
    build(dump, kb := tmp_path / "kb")
    assert [entity(kb, id).description for id in pages] == ["A port.", "A town.", "A bay."]


def test_a_pipe_is_read_once(tmp_path):
    xml = write_wiki(tmp_path / "a.xml", {"Tarn": "A port."}).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[xml], daemon=True).start()
    build(pipe, tmp_path / "kb")
    assert ids(tmp_path / "kb") == {"Tarn"}


def test_a_folder_must_hold_one_wiki(tmp_path):
    with pytest.raises(He2eelError, match="holds no dump"):
        build(tmp_path, tmp_path / "kb")
    for lang in ("de", "en"):
        write_wiki(tmp_path / f"{lang}.xml", {"Tarn": "A port."}, lang=lang)
    with pytest.raises(He2eelError, match="different wikis"):
        build(tmp_path, tmp_path / "kb")


def edit_unseen(path, old, new):
    """A resumed run has the old text only if it does not parse that page again."""
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_after_a_damaged_part_only_that_one_is_read_again(tmp_path):
    first = write_wiki(tmp_path / "1.xml", {"Tarn": "A port."})
    whole = write_wiki(second := tmp_path / "2.xml", towns(range(9))).read_bytes()
    second.write_bytes(whole.replace(b"Town 0 is", b"Town 0 was")[:-5])
    arguments = (first, second, kb := tmp_path / "kb", "--n-process", 1)
    with pytest.raises(He2eelError, match=r"2\.xml is not whole"):
        build(*arguments)
    with pytest.raises(He2eelError, match="another --pages-only"):
        build(*arguments, "--resume", "--pages-only")
    with pytest.raises(He2eelError, match="another list of files"):
        build(*arguments[1:], "--resume")
    second.write_bytes(whole)
    edit_unseen(first, b"port", b"fort")
    build(*arguments, "--resume")
    assert entity(kb, "Tarn").description == "A port."
    assert entity(kb, "Town_0").description.startswith("Town 0 is")
    assert not (kb / ".progress").exists()


def interrupted(dump, kb, scratch):
    """Killed with the whole dump read."""
    is_late = lambda _, arguments: "resolved" in str(arguments[0])  # noqa: E731
    assert killed_at(0, lambda: build(dump, kb), scratch, counts=is_late) == -signal.SIGKILL


def test_work_is_not_used_without_resume_or_on_a_changed_file(tmp_path):
    dump, kb = write_wiki(tmp_path / "a.xml", {"Tarn": "A port."}), tmp_path / "kb"
    interrupted(dump, kb, tmp_path)
    edit_unseen(dump, b"port", b"fort")
    build(dump, kb)
    assert entity(kb, "Tarn").description == "A fort."
    interrupted(dump, kb, tmp_path)
    build(write_wiki(dump, {"Ora": "A small town."}), kb, "--resume")
    assert ids(kb) == {"Ora"}


def test_work_of_another_format_or_corrupt_is_refused(tmp_path):
    dump, kb = write_wiki(tmp_path / "a.xml", {"Tarn": "A port."}), tmp_path / "kb"
    interrupted(dump, kb, tmp_path)
    with closing(sqlite3.connect(work := kb / ".progress/pages.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(He2eelError, match="another release"):
        build(dump, kb, "--resume")
    work.write_bytes(b"x" * 999)
    with pytest.raises(He2eelError, match=r"corrupt.*Leave out --resume"):
        build(dump, kb, "--resume")
    build(dump, kb)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_run_that_stops_in_the_middle_of_a_write_is_resumed(parts, tmp_path, is_killed):
    # Batches are stored in no fixed order, so the one that will not fit comes after several.
    long = {"Long": "It goes [[on]]" + " and on" * 100_000}
    write_wiki(parts / "a-p10p18.xml", towns(range(9, 18)) | long)
    build(parts, tmp_path / "whole", *OPTIONS)
    arguments = (parts, kb := tmp_path / "kb", *OPTIONS, "--resume", "--n-process", 1)
    status = with_room_for(500_000, lambda: build(*arguments), tmp_path, is_killed=is_killed)
    assert status == (-signal.SIGXFSZ if is_killed else REFUSED)
    edit_unseen(parts / "a-p1p9.xml", b"Town 0 is", b"Town 0 IS")
    build(*arguments)
    assert everything(kb) == everything(tmp_path / "whole")
    assert set(contents(kb)) == WHOLE


@contextmanager
def stuck(tmp_path, *options):
    """A run, and its worker, which is deep in a page that it cannot parse."""
    dump = write_wiki(tmp_path / "a.xml", {"Ora": "A town.", "Knot": KNOT, "Tarn": "A port."})
    command = [sys.executable, "-m", "spacy_he2eel", "kb", "wikipedia", dump, tmp_path / "kb"]
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with psutil.Popen([*command, *options], stderr=subprocess.DEVNULL, preexec_fn=default) as run:
        try:
            while not (workers := [w for w in run.children() if w.num_threads() > 1]):
                assert run.poll() is None
                time.sleep(0.02)  # The second thread is the page's watchdog.
            yield run, workers[0]
        finally:
            if run.poll() is None:
                run.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_worker_and_a_second_job_is_refused(tmp_path, stop):
    with stuck(tmp_path, "--page-seconds", "600") as (run, worker):
        with pytest.raises(He2eelError, match="Another job"):
            build(tmp_path / "a.xml", tmp_path / "kb")
        run.send_signal(stop)
        assert run.wait(60) == -stop
    assert not worker.is_running()
