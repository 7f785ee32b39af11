"""Any number of threads link and edit at once, from the first call on."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

import pytest
import spacy
import tiny

from spacy_he2eel.kb import indexing
from spacy_he2eel.pipeline import placement, storage

# To try more interleavings: HE2EEL_TEST_SEEDS=50 pytest tests/test_threads.py
SEEDS = range(int(os.environ.get("HE2EEL_TEST_SEEDS", 2)))
FAR_APART = f"We met [Wibbet|]. {'It rained. ' * 30}[Quexal|] rose. Then [Wibbet|] rose."


@pytest.fixture(autouse=True)
def _switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def unloaded(trained, table, device):
    nlp = spacy.blank("xx")
    config = {"pretrained": str(trained), "kb": str(table), "device": device, "top_k": 50}
    nlp.add_pipe("he2eel", config={**config, "precision": "fp32"})
    return nlp


def at_once(*jobs):
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs, timeout=120))


def test_eight_first_texts_load_the_model_and_the_table_once(unloaded, monkeypatch):
    calls = []

    def counted(function, *arguments):
        calls.append(function.__name__)
        time.sleep(0.05)  # Long enough for every other thread to arrive.
        return function(*arguments)

    for module, name in (
        (storage, "read_pretrained"),
        (storage, "read_kb"),
        (indexing, "build_index"),
    ):
        monkeypatch.setattr(module, name, partial(counted, getattr(module, name)))
    docs = at_once(*[partial(unloaded, "We met Café Lumo.")] * 8)
    assert sorted(calls) == ["build_index", "read_kb", "read_pretrained"]
    assert [tiny.links(doc) for doc in docs] == [[("Café Lumo", "E3")]] * 8


def test_threads_get_the_links_that_one_thread_gets(unloaded, nlp):
    texts = [tiny.record(marked)["text"] for marked in tiny.sentences(8, seed=5)]
    together = at_once(*[lambda: [tiny.scored_links(unloaded(text)) for text in texts]] * 4)
    alone = [tiny.scored_links(unloaded(text)) for text in texts]
    assert any(alone)
    for links in together:
        assert links == [[pytest.approx(link, abs=1e-4) for link in doc] for doc in alone]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_is_lost_and_each_document_sees_one_version(unloaded, seed, tmp_path):
    linker, finished = unloaded.get_pipe("he2eel"), []

    def while_linking(rng):
        """Counts up, with pauses of random length, until the documents are done."""
        for number in range(10_000):
            yield number
            if len(finished) == 3:
                return
            time.sleep(rng.random() / 200)

    def link():
        try:
            return [unloaded(tiny.gold_doc(unloaded, FAR_APART)) for _ in range(4)]
        finally:
            finished.append(True)

    def change():
        """Both aliases come, are renamed and go in single edits."""
        rng = Random(f"{seed} change")
        for number in while_linking(rng):
            linker.kb.add("W", name=f"Version {number}", aliases=["Wibbet", "Quexal"])
            if rng.random() < 0.3:
                linker.kb.remove("W")

    def add(prefix):
        added = []
        for number in while_linking(Random(f"{seed} {prefix}")):
            linker.kb.add(f"{prefix}{number}", name=f"Zorblat {prefix} {number}")
            added.append(f"{prefix}{number}")
        return added

    save = partial(linker.to_disk, tmp_path / "saved")
    *linked, some, more, _, _ = at_once(
        link, link, link, partial(add, "A"), partial(add, "B"), change, save
    )
    for doc in (doc for docs in linked for doc in docs):
        names = [
            [candidate["name"] for candidate in ent._.kb_candidates if candidate["id"] == "W"]
            for ent in doc.ents
        ]
        assert len(names) == 3 and names[0] == names[1] == names[2]
    assert all(id in linker.kb for id in some + more)
    assert len(linker.kb) == 5 + len(some + more) + ("W" in linker.kb)
    with linker.configured(mentions="given"):  # Or it may link "Zorblat" alone instead.
        assert some[-1] in tiny.offered(unloaded, f"[Zorblat A {some[-1][1:]}|] rose.")
    assert tiny.links(linker.from_disk(tmp_path / "saved")(unloaded.make_doc("Café Lumo rose.")))


def test_an_edit_waits_for_the_batch_under_way_and_another_batch_does_not(nlp, linker):
    editor, overtaking = threading.Thread(target=linker.kb.remove, args=["E3"]), []

    def midway(*_):
        hook.remove()
        overtaking.extend(at_once(partial(nlp, "Norvik Bank rose.")))
        editor.start()
        editor.join(0.2)

    hook = linker.agent.encoder.register_forward_hook(midway)
    assert tiny.links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]
    assert tiny.links(overtaking[0]) == [("Norvik Bank", "E1")]
    editor.join()
    assert "E3" not in linker.kb


def test_threads_that_never_stop_editing_do_not_shut_linking_out(nlp, linker):
    is_linked, deadline = threading.Event(), time.monotonic() + 20

    def edit(id):
        while not is_linked.is_set() and time.monotonic() < deadline:
            linker.kb.add(id, name="Zorblat")
        return is_linked.is_set()

    def link():
        while "C" not in linker.kb:
            time.sleep(0.01)
        nlp("Norvik Bank rose.")
        is_linked.set()

    assert all(at_once(*(partial(edit, id) for id in "ABC"), link)[:3])


def test_an_edit_that_is_interrupted_while_it_waits_holds_nothing_up(nlp, linker, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Condition, "wait_for", interrupt)
        linker.kb.remove("E3")
    assert tiny.links(*at_once(partial(nlp, "We met Café Lumo."))) == [("Café Lumo", "E3")]


def test_the_docs_given_to_predict_may_come_from_a_generator_that_edits(nlp, linker):
    docs = (linker.kb.add("E9", name=name) or nlp.make_doc("Zorblat rose.") for name in ["Zorblat"])
    assert linker.predict(docs)[0][0].link.entity.id == "E9"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_child_forked_while_a_thread_loads_links_to_the_kb_as_it_was(trained):
    nlp, fork = tiny.load(trained, device="cpu"), multiprocessing.get_context("fork")
    kb, edited = nlp.get_pipe("he2eel").kb, fork.Event()
    kb.add("E8", name="Wibbet")

    def work():
        edited.wait()
        assert tiny.links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]

    child = fork.Process(target=work, daemon=True)
    with placement.loading:
        starter = threading.Thread(target=child.start)
        starter.start()
        starter.join()
    kb.remove("E3")
    edited.set()
    child.join(30)
    assert child.exitcode == 0
