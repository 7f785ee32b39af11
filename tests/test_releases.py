"""The two promises: what a release offered still works, and what it saved still opens."""

import json
import shutil
from pathlib import Path

import pytest
import spacy
import srsly
import tiny
from interface import documented, on_offer

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import DiskKB

ROOT = Path(__file__).parent.parent
RELEASES = sorted(path.parent for path in ROOT.glob("tests/releases/*/interface.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
before_counts = pytest.mark.parametrize("release", RELEASES[:1], ids=lambda path: path.name)


def promised(release):
    return set((release / "interface.txt").read_text().splitlines())


@each_release
def test_no_name_setting_or_flag_has_gone(release):
    assert len(promised(release)) > 100
    assert not promised(release) - set(on_offer())
    assert issubclass(He2eelError, ValueError)


def test_the_docs_list_every_promise_in_its_own_place_and_nothing_that_is_not_there():
    listed, offered = set(documented()), set(on_offer())
    always_public = (
        "command ",
        "flag ",
        "setting ",
        "stages ",
        "registered ",
        "workflows ",
        "vars ",
    )
    assert not {line for line in offered if line.startswith(always_public)} - listed
    assert not set().union(*map(promised, RELEASES)) - listed
    assert not listed - offered


def links(nlp, text):
    return [
        [e.start_char, e.end_char, e.kb_id_, e.label_, e._.kb_name, e._.kb_score]
        for e in nlp(text).ents
    ]


@pytest.fixture
def saved(release, tmp_path, monkeypatch):
    """A copy, whose indexes must be used as they are."""
    monkeypatch.delattr("spacy_he2eel.kb.indexing.build_index")
    if stemmer := srsly.read_json(release / "expected.json").get("stemmer"):
        monkeypatch.setattr("Stemmer.version", lambda: stemmer)  # Else it makes its own index.
    return shutil.copytree(release, tmp_path / "release")


@each_release
@pytest.mark.filterwarnings("ignore:.*W095")  # spaCy's own warning of another spaCy version.
@pytest.mark.parametrize("kb", ["own", "kb"])
def test_a_released_pipeline_makes_the_same_links(saved, kb, tmp_path):
    expected = srsly.read_json(saved / "expected.json")["links"][kb]
    nlp = tiny.load(saved / "pipeline", kb=None if kb == "own" else str(saved / "kb"))
    nlp.to_disk(tmp_path / "again")
    for pipeline in (nlp, spacy.load(tmp_path / "again")):
        for text, found in expected.items():
            assert links(pipeline, text) == [pytest.approx(link, abs=1e-3) for link in found]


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


@each_release
def test_results_keep_their_keys(release, trained, linker, nlp, tmp_path):
    data = tiny.write_corpus(tmp_path / "a.jsonl", ["We met [Café Lumo|E3]."])
    record = json.loads(tiny.he2eel("link", data, "--model", trained, "--explain").stdout)
    results = {
        "span": record["spans"][0],
        "decision": linker.explain(nlp(record["text"]))[0],
        "candidate": record["decisions"][0]["candidates"][0],
        "scores": json.loads(tiny.he2eel("evaluate", trained, data).stdout),
    }
    for kind, keys in srsly.read_json(release / "expected.json")["keys"].items():
        assert results[kind].keys() >= set(keys)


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


@before_counts
@pytest.mark.filterwarnings("ignore:.*W095")
def test_a_released_pipeline_takes_no_notice_of_a_tables_counts(release, write):
    def scores(header, *counts):
        rows = "".join(f"N{n},Norvik {n},Norvik{count}\n" for n, count in enumerate(counts))
        nlp = tiny.load(release / "pipeline", kb=str(write("a.csv", f"{header}\n{rows}")))
        return nlp(tiny.gold_doc(nlp, "[Norvik|] rose.")).ents[0]._.kb_candidates

    counted = scores("id,name,aliases,count", *(f",{10**n}" for n in range(7)))
    assert counted == scores("id,name,aliases", *[""] * 7)
