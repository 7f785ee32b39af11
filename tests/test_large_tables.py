"""The ways that only a large table takes give what the plain ways give."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import numpy as np
import psutil
import pytest
import tiny
from tokenizers import Tokenizer, normalizers

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.vectors import MENTION_WIDTH, VECTOR_WIDTH
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables import kb_files
from spacy_he2eel.kb import DiskKB, clusters, indexing
from spacy_he2eel.kb.bulk import BulkSubwords
from spacy_he2eel.kb.embedding import Subwords
from spacy_he2eel.kb.processes import in_processes

SYLLABLES = [start + end for start in "bdklmnrst" for end in "aeioü1"]


def invented(rng):
    return "".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))).title()


@pytest.fixture(autouse=True)
def _with_lists(monkeypatch):
    monkeypatch.setattr(clusters, "COMPARED_WHOLE", 2_500)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    rng, folder = Random(0), tmp_path_factory.mktemp("large")
    rows = (f"L{n},{invented(rng)} {invented(rng)},{invented(rng)}\n" for n in range(4_500))
    (folder / "a.csv").write_text("id,name,aliases\n" + "".join(rows), encoding="utf-8")
    tiny.he2eel("kb", "build", folder / "kb", "--entities", folder / "a.csv")
    return folder / "kb"


@pytest.fixture
def started(monkeypatch):
    """The processes that are started. `large` is enough for two."""
    monkeypatch.setenv("HE2EEL_CACHE_MB", "0")
    monkeypatch.setattr(indexing, "_ENTITIES_PER_PROCESS", 2_000)
    processes, real = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda p, *a, **k: real(p, *a, **k) or processes.append(p)
    )
    return processes


def indexes(nlp, kb):
    (linker := nlp.get_pipe("he2eel")).set_kb(kb)
    nlp("Norvik rose.")
    return {name: bytes(data) for name, data in linker.kb.store.index_files.files.items()}


def test_indexes_are_the_same_on_any_number_of_cores(nlp, large, table, started, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setattr(indexing, "BulkSubwords", lambda usual: usual)
        patch.setattr(indexing, "PAGE", 150)
        expected = indexes(nlp, large)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    indexes(nlp, table)
    assert len(expected) == 3 and not started
    # A process that failed would leave its pages to this one.
    monkeypatch.setattr(indexing._PageReader, "__call__", lambda *_: pytest.fail("not shared"))
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(indexes, nlp, large).result() == expected
    assert len(started) == 2 and not any(psutil.pid_exists(p.pid) for p in started)


def test_a_kb_that_was_replaced_meanwhile_is_indexed_as_it_was_opened(
    nlp, large, tmp_path, started, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    expected = indexes(nlp, large)
    DiskKB(nlp.vocab).from_disk(large).to_disk(tmp_path)
    opened, other = (DiskKB(nlp.vocab).from_disk(tmp_path) for _ in range(2))
    other.add("L0", description="changed")
    other.to_disk(tmp_path)
    assert indexes(nlp, opened) == expected and len(started) == 4


def test_workers_need_no_main_guard_and_load_no_torch(write):
    script = """
from spacy_he2eel.kb.processes import in_processes
print("start")
check = "__import__('spacy_he2eel.kb.indexing') and __import__('spacy_he2eel.agent.tokenizer')"
check += " and ({'torch', 'spacy'} & set(__import__('sys').modules), __import__('os').getpid())"
with in_processes(eval, [check], 2) as results:
    ((heavy, pid),) = results
print(heavy, pid == __import__("os").getpid())
"""
    ran = subprocess.run([sys.executable, write("a.py", script)], capture_output=True, text=True)
    assert ran.stdout.split() == ["start", "set()", "False"]


def test_an_error_in_a_worker_is_raised_here_and_ends_them_all(started):
    with pytest.raises(ValueError, match="'x'"), in_processes(int, ["1", "x", "3"], 2) as results:
        list(results)
    assert len(started) == 2 and not any(psutil.pid_exists(p.pid) for p in started)


def test_a_search_of_the_lists_finds_most_of_the_nearest(linker, large):
    linker.set_kb(large)
    vectors, numbers = linker.entity_vectors(), np.array(list(linker.kb.store.numbers()))
    queries, n_found = (every := vectors.vectors_of(numbers))[::45], 0
    owners, found = vectors.nearest(queries, [()] * 100, np.full(100, 4), trust_words=False)
    for row, query in enumerate(queries):
        assert numbers[45 * row] in found[owners == row]
        n_found += np.isin(numbers[(every @ query).argsort()[-4:]], found[owners == row]).sum()
    assert n_found > 0.9 * 400


def test_a_bert_tokenizers_short_cut_gives_the_same_vectors(linker):
    parts = linker.agent.tokenizer.to_dict()
    backend = Tokenizer.from_str(parts["definition"])
    backend.normalizer = normalizers.BertNormalizer()
    tokenizer = PieceTokenizer(**parts | {"definition": (definition := backend.to_str())})
    table = np.random.default_rng(0).normal(size=(backend.get_vocab_size(), 128)).astype("f4")
    usual = Subwords(table, tokenizer.names, "", definition)
    words = [
        "a",
        "aa",
        "tanker",
        "r2d2",
        "lumo",
        "Ada",
        "c++",
        "café",
        "норвик",
        "x" * 20,
        "y" * 50,
    ]
    bulk = BulkSubwords(usual)
    assert np.array_equal(bulk.meanings(words), usual.meanings(words))
    for part in (slice(MENTION_WIDTH), slice(MENTION_WIDTH, VECTOR_WIDTH)):
        assert np.array_equal(bulk.part_of(words, part), usual.part_of(words, part))


def contents(folder):
    with closing(sqlite3.connect(folder / "kb.sqlite")) as database:
        queries = [f"SELECT * FROM {table}" for table in ("entities", "aliases", "alt_ids")]
        queries.append("SELECT entities, last_number FROM summary")
        return [database.execute(query).fetchall() for query in queries]


def test_pages_of_rows_give_what_single_rows_give(write, tmp_path, monkeypatch):
    monkeypatch.setattr(kb_files, "_PAGE_ROWS", 2)
    rows = [("A", "Ada", "Ada|ADA", "x"), ("B", "Bo", "", "x"), ("C", "Cé", "C", "y")]
    rows += [("A", "Ada", "Lund", "z"), ("D", "Di", "", "w"), ("D", "Di", "D", "w")]
    rows += [("E", "Ed", "Ada", "v"), ("F", "Fy", "", "u")]
    text = "id,name,aliases,alt_ids\n" + "".join(f"{','.join(row)}\n" for row in rows)
    tiny.he2eel("kb", "build", tmp_path / "paged", "--entities", write("a.csv", text))
    monkeypatch.setattr(kb_files.Writer, "put_new", lambda *_: False)
    tiny.he2eel("kb", "build", tmp_path / "single", "--entities", write("a.csv", text))
    assert contents(tmp_path / "paged") == contents(tmp_path / "single")
    monkeypatch.undo()
    monkeypatch.setattr(kb_files, "_PAGE_ROWS", 2)
    with pytest.raises(He2eelError, match=r"line 10: .*'Bob' here and 'Bo' above"):
        tiny.he2eel("kb", "info", write("a.csv", f"{text}B,Bob,,\n"))


def test_a_table_is_read_in_a_thread_that_outlives_the_main_one(table):
    script = f"""
import threading
from spacy_he2eel.formats.tables.kb_files import open_store

def later():
    threading.main_thread().join()
    print(len(open_store({str(table)!r})))

threading.Thread(target=later).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"5"
