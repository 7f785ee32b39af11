"""Windows' rules for open files and network shares, imposed on Linux."""

import os
import shutil
import sys
from pathlib import Path

import mishaps
import psutil
import pytest
import spacy
import tiny

from spacy_he2eel.kb import DiskKB

pytestmark = [
    pytest.mark.parametrize("device", ["cpu"], indirect=True),  # CUDA cannot be forked.
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def as_on_windows(work, folder, *, is_known=True):
    """No open or mapped file in `folder` can be moved, replaced or deleted, nor its folder.

    Without `is_known`, the package is not told so, which shows that the rules bite.
    """

    def refuse(event, arguments):
        paths = arguments[:2] if event == "os.rename" else []
        if event == "os.remove":  # rmtree gives a name, and its folder's descriptor.
            name, within = arguments
            paths = [name if within < 0 else Path(f"/proc/self/fd/{within}", name)]
        for path in (Path(path).resolve() for path in paths):
            held = psutil.Process().open_files() if path.is_relative_to(folder) else ()
            if any(Path(file.path).is_relative_to(path) for file in held):  # Mapped ones too.
                raise PermissionError(f"{path} is being used by another process")

    def limited():
        sys.addaudithook(refuse)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("spacy_he2eel.pipeline.storage._OPEN_FILES_ARE_FIXED", is_known)
            work()

    return mishaps.outcome(mishaps.start(limited))


def test_a_pipeline_is_saved_over_the_folder_that_it_came_from(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")

    def work():
        nlp = spacy.load(folder)
        nlp("Norvik Bank rose.")
        nlp.to_disk(folder)
        nlp.get_pipe("he2eel").kb.add("E9", name="Zorblat")
        nlp.to_disk(folder)

    assert as_on_windows(work, folder) == mishaps.DONE
    assert tiny.links(spacy.load(folder)("Zorblat rose.")) == [("Zorblat", "E9")]
    assert as_on_windows(work, folder, is_known=False) == mishaps.REFUSED


@pytest.mark.parametrize("is_known", [True, False])
def test_training_is_resumed(tmp_path, bert, device, is_known):
    texts, output = tiny.sentences(6, seed=0), tmp_path / "out"
    config = tiny.write_project(
        tmp_path, encoder=bert, entities=tiny.ENTITIES, train=texts, dev=texts[:2], settings={}
    )

    def is_the_log(event, arguments):
        return event == "os.rename" and Path(arguments[1]).name == "log.jsonl"

    def work():
        assert len(tiny.train(config, output, "--resume")) == 3

    assert mishaps.killed_at(0, work, tmp_path, counts=is_the_log) < 0
    ending = as_on_windows(work, output, is_known=is_known)
    assert ending == (mishaps.DONE if is_known else mishaps.REFUSED)


def test_a_kb_opens_on_a_network_share(trained, monkeypatch):
    r"""\\tmp\kb is file://tmp/kb, and POSIX takes //tmp/kb for /tmp/kb."""
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file:/{os.fspath(path)}")
    assert DiskKB(spacy.Vocab()).from_disk(trained / "he2eel/kb").get("E1").name == "Norvik Bank"
