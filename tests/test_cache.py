"""A table is built and indexed once, and nothing that happens to the cache does harm."""

import json
import os
import pickle
import shutil
import warnings

import mishaps
import pytest
import tiny

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables import kb_files
from spacy_he2eel.kb import indexing

TEXTS = ["We met Café Lumo.", "Norvik Shiping lost a tanker. Lumo rose.", "Zorblat rose."]


@pytest.fixture
def start(trained):
    return lambda table: tiny.load(trained, kb=str(table), device="cpu", threshold=0, keep_nil=True)


@pytest.fixture
def built(monkeypatch):
    """Lists what is built, from now on."""
    calls = []
    for module, name, what in (
        (kb_files, "_build_store", "kb"),
        (indexing, "build_index", "index"),
    ):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=real, w=what: calls.append(w) or f(*a))
    return calls


def results(nlp, **options):
    docs = nlp.pipe(TEXTS, batch_size=1, **options)
    found = [[(e.text, e.kb_id_, e._.kb_score) for e in doc.ents] for doc in docs]
    assert any(found)
    return found


def test_a_second_start_builds_nothing_wherever_the_table_is(start, table, built, tmp_path):
    first = results(start(table))
    assert built == ["kb", "index"]
    nlp = start(table.rename(tmp_path / "moved.csv"))
    assert results(nlp) == first
    nlp.to_disk(tmp_path / "saved")
    for copy in (tiny.load(tmp_path / "saved"), pickle.loads(pickle.dumps(nlp))):
        assert results(copy) == first
    assert built == ["kb", "index"]


def test_other_contents_another_suffix_or_another_model_is_noticed(start, table, built):
    results(start(table))
    linker = (other := start(table)).get_pipe("he2eel")
    linker.set_word_vectors(linker.agent.word_vectors.flip(1))
    results(other)
    assert built == ["kb", "index", "index"]
    with pytest.raises(He2eelError, match="line 1"):
        start(shutil.copy(table, table.with_suffix(".jsonl")))("Norvik rose.")
    before = table.stat()
    table.write_text(tiny.ENTITIES.replace("E3", "E7"), encoding="utf-8")
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "E7" in start(table).get_pipe("he2eel").kb


def test_a_table_that_changes_while_it_is_read_is_not_kept(linker, table, monkeypatch):
    def build(sources, real=kb_files._build_store):
        table.write_text("id,name\nE9,Quexal\n")
        return real(sources)

    with monkeypatch.context() as patch:
        patch.setattr(kb_files, "_build_store", build)
        linker.set_kb(table)
    table.write_text(tiny.ENTITIES, encoding="utf-8")
    linker.set_kb(table)
    assert "E9" not in linker.kb


@pytest.mark.parametrize("edit", [lambda kb: kb.remove("E3"), lambda kb: kb.add("E9", name="Lumo")])
def test_edits_never_reach_the_cache(start, table, edit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("HE2EEL_CACHE_MB", "0")
        expected = results(start(table))
    for _ in range(2):  # With the indexes not yet kept, and then kept.
        edit((nlp := start(table)).get_pipe("he2eel").kb)
        assert results(nlp) != expected
        assert results(start(table)) == expected


def test_warnings_are_given_again_with_todays_path(linker, write, built):
    content, said = "id,name,synonyms,population\nA,Paris,,700\nB,Lyon,,\n", []
    for name in ("first.csv", "second.csv"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            linker.set_kb(write(name, content))
        said.append([str(warning.message) for warning in caught])
    assert built == ["kb"] and len(said[0]) == 2 and said[0] != said[1]
    assert said[1] == [message.replace("first.csv", "second.csv") for message in said[0]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data, _: data[: len(data) // 2],
        lambda data, _: b"",
        lambda data, _: (
            data.replace(b"Lumo", b"Lumx").replace(b"lumo", b"lumx").replace(b"size", b"sise")
        ),
        lambda data, _: data[:2000] + b"\x55" * 100 + data[2100:],
        lambda _, other: other,
    ],
)
def test_a_damaged_entry_is_built_again(start, table, cache, built, spoil):
    expected = results(start(table))
    contents = {path: path.read_bytes() for path in sorted(cache.iterdir())}
    others = [*contents.values()][1:] + [*contents.values()][:1]
    for (path, data), other in zip(contents.items(), others, strict=True):
        path.write_bytes(spoil(data, other))
    for _ in range(2):
        assert results(start(table)) == expected
    assert built == ["kb", "index"] * 2


@pytest.mark.parametrize("n_process", [1, 2])
def test_a_running_pipeline_needs_the_cache_no_more(start, table, cache, n_process):
    expected = results(start(table))
    (nlp := start(table))("Loaded.")
    for path in cache.iterdir():
        path.write_bytes(b"")
    assert json.loads(tiny.he2eel("cache", "--clear").stdout)["bytes"] == 0
    assert results(nlp, n_process=n_process) == expected


def test_a_folder_that_takes_nothing_does_no_harm(start, table, cache, monkeypatch):
    expected = results(start(table))
    shutil.rmtree(cache)

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("zipfile._ZipWriteFile.write", full)
    assert results(start(table)) == expected and not list(cache.iterdir())
    monkeypatch.setenv("HE2EEL_CACHE_DIR", str(table / "under a file"))
    assert results(start(table)) == expected


def test_processes_share_it(start, table, cache, built, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("HE2EEL_CACHE_MB", "0")
        expected = results(nlp := start(table))
    assert not cache.exists()

    def work():
        for _ in range(3):
            nlp.get_pipe("he2eel").set_kb(table)
            assert results(nlp) == expected

    children = [mishaps.start(work) for _ in range(3)]
    assert [mishaps.outcome(child) for child in children] == [mishaps.DONE] * 3
    built.clear()
    assert results(start(table)) == expected and not built and len(list(cache.iterdir())) == 4


def test_the_least_recently_used_goes_first(write, cache, built, monkeypatch):
    def use(name, chars=100_000):
        rows = "".join(f"{name}{n},{name},{'x' * chars}\n" for n in range(3 if name < "z" else 12))
        for path in cache.glob("*"):  # A file system's clock may be too coarse.
            os.utime(path, (earlier := path.stat().st_mtime - 10, earlier))
        built.clear()
        tiny.he2eel("kb", "info", write("a.csv", f"id,name,description\n{rows}"))
        return "built" if built else "kept"

    monkeypatch.setenv("HE2EEL_CACHE_MB", "1")  # Room for two, and none for "z".
    assert [use(name) for name in "abaczacb"] == (
        ["built", "built", "kept", "built", "built", "kept", "kept", "built"]
    )
    assert 500_000 < json.loads(tiny.he2eel("cache").stdout)["bytes"] <= 1_000_000


def test_an_index_does_not_push_out_its_own_table(start, table, cache, built, monkeypatch):
    expected = results(start(table))
    sizes = [path.stat().st_size for path in cache.iterdir()]
    tiny.he2eel("cache", "--clear")
    monkeypatch.setattr("spacy_he2eel.kb.cache.max_bytes", lambda: max(sizes) + min(sizes) // 2)
    results(start(table))
    built.clear()
    assert results(start(table)) == expected and built == ["index"]


def test_clearing_leaves_other_files_and_a_wrong_size_is_refused(table, cache, monkeypatch):
    tiny.he2eel("kb", "info", table)
    (cache / "mine.txt").touch()
    assert json.loads(tiny.he2eel("cache", "--clear").stdout)["folder"] == str(cache)
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]
    monkeypatch.setenv("HE2EEL_CACHE_MB", "2 GB")
    with pytest.raises(He2eelError, match="HE2EEL_CACHE_MB"):
        tiny.he2eel("kb", "info", table)
