"""Saving, loading, `pretrained`, other processes and the registered names."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import pytest
import safetensors
import spacy
import tiny
from tiny import links, scored_links

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import indexing, word_index

TEXT = "Zorblat rose. We met Café Lumo."
NEW_PROCESS = """
import json, multiprocessing, sys
import spacy

SLOW_IMPORTS = ["spacy", "spacy_transformers", "transformers.models.bert.modeling_bert"]

def linked(docs):
    return [[(e.text, e.kb_id_, e._.kb_name, round(e._.kb_score, 2)) for e in d.ents] for d in docs]

if __name__ == "__main__":
    blank = spacy.blank("xx")
    ours = [name for name in sys.modules if name.startswith("spacy_he2eel.")]
    found = {"factory": blank.has_factory("he2eel"), "modules": ours}
    import torch
    torch.set_num_threads(2)
    torch.ones(512, 512) @ torch.ones(512, 512)  # Starts the threads that a fork leaves behind.
    nlp, texts = spacy.load(sys.argv[1]), sys.argv[2:]
    found["one process"] = linked(nlp.pipe(texts))
    # A fork server's workers get all by pickle, as spawned ones do, but share its slow imports.
    multiprocessing.set_forkserver_preload(SLOW_IMPORTS)
    afresh = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    for method in {"fork", afresh} & set(multiprocessing.get_all_start_methods()):
        multiprocessing.set_start_method(method, force=True)
        docs = nlp.pipe(texts, n_process=2, batch_size=1)
        found["afresh" if method == afresh else method] = linked(docs)
    from spacy_he2eel.cli.main import app
    open("in.jsonl", "w").writelines(json.dumps({"text": text}) + "\\n" for text in texts)
    multiprocessing.set_start_method(afresh, force=True)
    command = ["link", "in.jsonl", "--model", sys.argv[1], "--output", "out.jsonl"]
    app([*command, "--n-process", "2"], standalone_mode=False)
    found["the command, afresh"] = [
        [(r["text"][s["start"]:s["end"]], s["kb_id"], s["name"], s["score"]) for s in r["spans"]]
        for r in map(json.loads, open("out.jsonl", encoding="utf-8"))
    ]
    print(json.dumps(found))
"""


def blank_with(**settings):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={"precision": "fp32", **settings})
    return nlp


def copies(nlp, folder):
    """Saves the pipeline each way now, and returns functions that load it."""
    pickled, data = pickle.dumps(nlp), nlp.to_bytes()
    nlp.to_disk(folder)
    return [
        lambda: pickle.loads(pickled),
        lambda: spacy.util.load_model_from_config(nlp.config).from_bytes(data),
        lambda: spacy.load(folder),
    ]


def test_a_saved_pipeline_needs_neither_its_encoder_nor_its_kb(bert, table, tmp_path, device):
    encoder = shutil.copytree(bert, tmp_path / "encoder")
    nlp = blank_with(**tiny.linker_config(encoder, table), mentions="given", device=device)
    marked = "[Norvik||ORG] met [Ada Lund||PERSON] and [Zorblat||ORG]."
    nlp.initialize(lambda: tiny.examples(nlp, [marked]))
    linker = nlp.get_pipe("he2eel")
    linker.tuning = type(linker.tuning)(threshold=0.05, max_rounds=3)
    loaders = copies(nlp, tmp_path / "saved")
    expected = scored_links(nlp(tiny.gold_doc(nlp, marked)))
    shutil.rmtree(encoder)
    table.unlink()
    for load in loaders:
        copy = load()
        assert scored_links(copy(tiny.gold_doc(copy, marked))) == expected
        assert copy.get_pipe("he2eel").labels == ("ORG", "PERSON")
        assert copy.get_pipe("he2eel").tuning == linker.tuning


def test_a_pipeline_saved_before_first_use_holds_its_pretrained_weights(trained, tmp_path, load):
    source = shutil.copytree(trained, tmp_path / "source")
    loaders = copies(blank_with(pretrained=str(source)), tmp_path / "saved")
    shutil.rmtree(source)
    expected = scored_links(load(device="cpu")(TEXT))
    assert [scored_links(load()(TEXT)) for load in loaders] == [expected] * 3


def test_kb_edits_are_saved_even_over_the_folder_that_was_loaded(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    nlp = spacy.load(folder)
    nlp.get_pipe("he2eel").kb.add("E9", name="Zorblat")
    for load in copies(nlp, folder):
        assert links(load()(TEXT))[0] == ("Zorblat", "E9")


def test_a_pipeline_can_be_saved_and_loaded_before_it_is_initialised(bert, table, tmp_path):
    for load in copies(blank_with(**tiny.linker_config(bert, table)), tmp_path / "saved"):
        nlp = load()
        nlp.initialize()
        assert nlp.update(tiny.examples(nlp, ["[Norvik|E1] rose."]))["he2eel"] > 0


def test_both_indexes_are_saved_and_copied(nlp, tmp_path, monkeypatch):
    expected, loaders = scored_links(nlp(TEXT)), copies(nlp, tmp_path)
    monkeypatch.setenv("HE2EEL_CACHE_MB", "0")
    monkeypatch.delattr(indexing, "build_index")
    monkeypatch.delattr(word_index, "build_word_index")
    for load in loaders:
        assert scored_links(load()(TEXT)) == [pytest.approx(link, abs=1e-3) for link in expected]


def test_nothing_on_disk_is_a_pickle(trained):
    files = [path for path in trained.rglob("*") if path.is_file()]
    weights = [path for path in files if path.suffix == ".safetensors"]
    assert len(weights) == 2  # The agent, and the state of training.
    for path in weights:
        assert safetensors.safe_open(path, "pt").keys()
    for path in files:
        assert not zipfile.is_zipfile(path)
        assert path.read_bytes()[:2] not in {bytes([0x80, version]) for version in range(2, 6)}


def test_pretrained_links_with_its_own_kb_or_another(trained, nlp, tmp_path, device):
    own = blank_with(pretrained=str(trained), device=device)
    assert scored_links(own(TEXT)) == scored_links(nlp(TEXT))
    (tmp_path / "other.csv").write_text("id,name\nZ1,Zorblat\n")
    other = blank_with(pretrained=str(trained), kb=str(tmp_path / "other.csv"), device=device)
    assert links(other("Zorblat rose.")) == [("Zorblat", "Z1")]


def test_pretrained_is_fine_tuned_and_saved_without_changing_its_source(trained, tmp_path, device):
    nlp = blank_with(pretrained=str(trained), device=device)
    examples = tiny.examples(nlp, ["We met [Café Lumo|E3|SHOP].", "[Norvik Bank|E1|ORG] rose."])
    optimizer = nlp.initialize(lambda: examples)
    assert links(nlp(TEXT))[1] == ("Café Lumo", "E3")
    optimizer.learn_rate = 0.005
    for _ in range(25):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(tmp_path / "tuned")
    for folder, label in ((tmp_path / "tuned", "SHOP"), (trained, "FAC")):
        assert [ent.label_ for ent in spacy.load(folder)("We met Café Lumo.").ents] == [label]


def test_pretrained_must_hold_a_linker(tmp_path):
    spacy.blank("xx").to_disk(tmp_path / "blank")
    for name in ("absent", "blank"):
        with pytest.raises(He2eelError, match=rf"`pretrained`.*{name}"):
            blank_with(pretrained=str(tmp_path / name))(TEXT)


def test_every_registered_name_resolves():
    points = [p for p in distribution("spacy-he2eel").entry_points if p.group.startswith("spacy_")]
    names = {point.name for point in points}
    assert names >= {"he2eel", "spacy_he2eel.Agent.v1", "spacy_he2eel.link_scorer.v1"}
    for point in points:
        if point.group != "spacy_factories":
            registry = getattr(spacy.registry, point.group.removeprefix("spacy_"))
            assert registry.get(point.name) is point.load()


@pytest.fixture(scope="module")
def new_process(trained, tmp_path_factory):
    """What a process that imports only spaCy makes of a saved pipeline, and what this one does."""
    folder = tmp_path_factory.mktemp("process")
    (folder / "script.py").write_text(NEW_PROCESS)
    nlp = tiny.load(trained, device="cpu")
    nlp.get_pipe("he2eel").kb.add("E9", name="Zorblat")
    nlp.to_disk(folder / "saved")
    texts = [TEXT, "", "Norvik Bank rose. " * 40, "The judge Ada Lund ruled."]
    command = [sys.executable, "script.py", "saved", *texts]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    expected = [
        [[e.text, e.kb_id_, e._.kb_name, pytest.approx(e._.kb_score, abs=0.01)] for e in doc.ents]
        for doc in nlp.pipe(texts)
    ]
    return json.loads(done.stdout), expected


def test_spacy_finds_the_factory_without_importing_the_agent(new_process):
    found, _ = new_process
    assert found["factory"]
    packages = {name.split(".")[1] for name in found["modules"]}
    assert "pipeline" in packages
    assert not packages & {"agent", "learning", "training"}


@pytest.mark.parametrize("how", ["one process", "fork", "afresh", "the command, afresh"])
def test_other_processes_give_the_same_links(new_process, how):
    found, expected = new_process
    if how == "fork" and sys.platform == "win32":
        pytest.skip("no fork")
    assert found[how] == expected
