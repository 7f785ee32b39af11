"""The two promises: a documented name goes only with an upgrade step, and what was saved opens."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
import spacy
import srsly
import tiny
from interface import documented, on_offer

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB

ROOT = Path(__file__).parent.parent
CHANGELOG = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
RELEASES = sorted(path.parent for path in ROOT.glob("tests/releases/*/interface.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
before_counts = pytest.mark.parametrize("release", RELEASES[:1], ids=lambda path: path.name)


def promised(release):
    return set((release / "interface.txt").read_text().splitlines())


@each_release
def test_a_name_setting_or_flag_that_has_gone_is_in_the_changelog(release):
    named = set(re.findall(r"[\w.-]+", " ".join(re.findall("`(.+?)`", CHANGELOG))))
    gone = promised(release) - set(on_offer())
    assert len(promised(release)) > 100
    assert not {line for line in gone if line.split()[-1] not in named}


def test_the_docs_list_what_users_can_set_and_nothing_that_is_not_there():
    listed, offered = set(documented()), set(on_offer())
    kinds = ("command ", "flag ", "setting ", "stages ", "registered ", "workflows ", "vars ")
    assert not {line for line in offered if line.startswith(kinds)} - listed
    assert not listed - offered


def links(nlp, text):
    return [
        [e.start_char, e.end_char, e.kb_id_, e.label_, e._.kb_name, e._.kb_score]
        for e in nlp(text).ents
    ]


@pytest.fixture
def saved(release, tmp_path):
    return shutil.copytree(release, tmp_path / "release")


@each_release
@pytest.mark.filterwarnings("ignore:.*W095")  # spaCy's own warning of another spaCy version.
@pytest.mark.parametrize("kb", ["own", "kb"])
def test_a_released_pipeline_makes_the_same_links(saved, kb, tmp_path):
    expected = srsly.read_json(saved / "expected.json")["links"][kb]
    nlp = tiny.load(saved / "pipeline", kb=None if kb == "own" else str(saved / "kb"))
    # The folder was edited after it was indexed, and a new index weighs its words anew.
    margin = 1e-3 if kb == "own" else 1e-2
    for _ in range(2):
        for text, found in expected.items():
            assert links(nlp, text) == [pytest.approx(link, abs=margin) for link in found]
        nlp.to_disk(tmp_path / "again")
        nlp = spacy.load(tmp_path / "again")


@each_release
@pytest.mark.filterwarnings("ignore:.*W095")
@pytest.mark.parametrize("mode", ["exact", "pipeline", "given", "match"])
def test_a_released_pipeline_links_as_it_did_in_every_mode(saved, release, mode):
    expected = srsly.read_json(ROOT / "tests/released_modes.json")[release.name][mode]
    settings = {"mentions": "given"} if mode == "given" else tiny.INFERENCES.get(mode, {})
    nlp = tiny.load(saved / "pipeline", kb=None, **settings)
    for text, links in expected.items():
        if mode == "match":
            found = [[m["kb_id"], m["score"]] for m in nlp.get_pipe("he2eel").match([text])]
        else:
            doc = nlp(tiny.gold_doc(nlp, text, default="missing"))
            found = [[ent.text, ent.kb_id_, ent._.kb_score] for ent in doc.ents]
        assert found == [pytest.approx(link, abs=1e-3) for link in links]


def fine_tune(pipeline, folder):
    texts = ["We met [Norvik|E2].", "Then [Café Lumo|E3] rose."]
    corpus = tiny.write_corpus(folder / "train.spacy", texts)
    return tiny.train(
        tiny.CONFIGS / "fine-tune.cfg",
        folder / "out",
        *("--components.he2eel.pretrained", pipeline, "--stages.supervised.learn_rate", 0.02),
        *("--stages.supervised.epochs", 3, "--nlp.lang", "xx"),
        *("--paths.train", corpus, "--paths.dev", corpus, "--stages.rl.steps_per_epoch", 1),
    )


@pytest.mark.filterwarnings("ignore:.*W095")
@pytest.mark.parametrize("release", [tiny.RELEASES / "0.1"], ids=lambda path: path.name)
def test_a_model_that_a_release_trained_from_scratch_refuses_more_training(saved, tmp_path):
    refusal = "cannot be trained further.*`pretrained`"
    nlp = tiny.load(saved / "pipeline", kb=None)
    with pytest.raises(He2eelError, match=refusal):
        nlp.update(tiny.examples(nlp, ["[Norvik|E1] rose."]))
    assert tiny.links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]
    with pytest.raises(He2eelError, match=refusal):
        fine_tune(saved / "pipeline", tmp_path)
    assert not (tmp_path / "out/model-last").exists()


@pytest.mark.filterwarnings("ignore:.*W095")
@pytest.mark.parametrize("release", [tiny.RELEASES / "0.1.1"], ids=lambda path: path.name)
def test_a_model_with_the_released_starters_layout_can_be_trained_further(saved, tmp_path):
    text, learned = "We met Norvik.", [("Norvik", "E2")]
    assert tiny.links(tiny.load(saved / "pipeline", kb=None)(text)) != learned
    assert fine_tune(saved / "pipeline", tmp_path)[-1]["link_f"] == 1
    assert tiny.links(spacy.load(tmp_path / "out/model-best")(text)) == learned


@pytest.mark.parametrize("release", RELEASES[:2], ids=lambda path: path.name)
def test_a_released_kb_gets_todays_keys_and_keeps_its_edits_from_a_build(saved, table):
    with sqlite3.connect(saved / "kb/kb.sqlite") as connection:
        connection.execute("INSERT INTO aliases VALUES ('чаика', 'Чайка', 'E1', 0, 0, 1, 0)")
    kb = DiskKB(spacy.Vocab()).from_disk(saved / "kb")
    assert [len(kb.get_alias_candidates(name)) for name in ("Чайка", "Чаика")] == [1, 0]
    with pytest.raises(He2eelError, match="changed after it was built"):
        tiny.he2eel("kb", "build", saved / "kb", "--entities", table)
    tiny.he2eel("kb", "build", saved / "pipeline/he2eel/kb", "--entities", table)


@each_release
def test_a_released_kb_is_whole_and_can_be_changed(saved, write):
    expected = srsly.read_json(saved / "expected.json")
    assert (
        json.loads(tiny.he2eel("kb", "info", saved / "kb").stdout).items()
        >= expected["info"].items()
    )
    tiny.he2eel("kb", "add", saved / "kb", write("more.csv", "id,name\nN1,Newcomer\n"))
    kb = DiskKB(spacy.Vocab()).from_disk(saved / "kb")
    assert "N1" in kb and kb.store.resolve_id("B-17") == "E1"
    for id, name, description, types in expected["entities"]:
        entity = kb.get(id)
        assert (entity.id, entity.name, entity.description) == (id, name, description)
        assert list(entity.types) == types
    for id, count in expected.get("counts", {}).items():
        assert kb.get(id).count == count
    for alias, priors in expected["priors"].items():
        found = {c.entity_: c.prior_prob for c in kb.get_alias_candidates(alias)}
        assert found == pytest.approx(priors)


@before_counts
def test_a_released_kb_takes_counts_and_is_not_changed_by_reading(saved, tmp_path):
    before = (saved / "kb/kb.sqlite").read_bytes()
    kb = DiskKB(spacy.Vocab()).from_disk(saved / "kb")
    for copy in (DiskKB(kb.vocab).from_bytes(kb.to_bytes()), kb):
        assert copy.get("E1").count == 0
        copy.add("E1", count=12.5)
        copy.add("E1", description="Its count stays")
        copy.to_disk(tmp_path / "new")
        assert DiskKB(kb.vocab).from_disk(tmp_path / "new").get("E1").count == 12.5
    assert (saved / "kb/kb.sqlite").read_bytes() == before
    for bad in (-1, float("nan"), float("inf"), "7"):
        with pytest.raises(He2eelError, match="count"):
            kb.add("E1", count=bad)
