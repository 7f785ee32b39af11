"""Verdicts: a user says "right" or "wrong" of single links, and labels nothing else."""

import json
from pathlib import Path

import pytest
import spacy
import srsly
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_gpu import simulated_gpus
from spacy.training import Example

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import hold_out, read_docs
from spacy_he2eel.formats.corpora.verdicts import rejected_in
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.scorer import score_links

OPENINGS = ["", "it rained. ", "Then ", "We met "]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)


def judged(marked, *verdicts):
    record = tiny.record(marked)
    for span, verdict in zip(record["spans"], verdicts, strict=True):
        span["accept"] = verdict
    return record


def read(records):
    srsly.write_jsonl("a.jsonl", records)
    return list(read_docs("a.jsonl", spacy.blank("xx")))


def rejected(doc):
    return [(doc.text[start:end], kb_id) for start, end, kb_id, _ in rejected_in(doc)]


def fine_tune(trained, records, *options):
    """Returns the pipeline, and the stages that ran."""
    srsly.write_jsonl("a.jsonl", records)
    brief = ("--stages.supervised.epochs", 1, "--stages.rl.steps_per_epoch", 1)
    brief += ("--stages.verdicts.epochs", 1, "--stages.verdicts.learn_rate", 0.005)
    command = ("fine-tune", "a.jsonl", "--kb", "entities.csv", "--output", "out")
    tiny.he2eel(*command, *brief, "--components.he2eel.pretrained", trained, *options)
    stages = [row["stage"] for row in srsly.read_jsonl("out/log.jsonl")]
    return spacy.load("out/model-best"), stages


def ids(nlp, text):
    return [kb_id for _, kb_id in tiny.links(nlp(text)) if kb_id != "NIL"]


def test_a_rejected_link_goes_and_the_links_that_nobody_judged_stay(trained):
    text = "Café Lumo and Norvik Shipping rose."
    assert ids(spacy.load(trained), text) == ["E3", "E2"]
    records = [judged(f"{x}[Café Lumo|E3] and Norvik Shipping rose.", False) for x in OPENINGS]
    nlp, stages = fine_tune(trained, records)
    assert ids(nlp, text) == ["E2"] and stages == ["verdicts", "tuning"]


def test_an_accepted_link_takes_the_place_of_the_models_own(trained):
    (own,) = ids(spacy.load(trained), "Ada Lund rose.")
    other = {"E4": "E5", "E5": "E4"}[own]
    records = [judged(f"{opening}[Ada Lund|{other}] rose.", True) for opening in OPENINGS]
    with simulated_gpus(1):
        nlp, _ = fine_tune(trained, records, "--gpu-id", 0)
        assert ids(nlp, "Ada Lund rose.") == [other]


def test_fully_labelled_texts_are_learned_from_beside_them(trained):
    records = [*map(tiny.record, tiny.sentences(3, seed=0)), judged("[Café Lumo|E3] rose.", False)]
    assert fine_tune(trained, records)[1] == ["supervised", "rl", "verdicts", "tuning"]


def test_a_judged_draft_is_kept_from_link_and_teaches_only_its_verdicts(trained):
    Path("texts.txt").write_text("We met Café Lumo.\nit rained\nNorvik Bank rose.\n")
    link = ("link", "texts.txt", "--input-format", "lines", "--model", trained)
    tiny.he2eel(*link, "--output", "a.jsonl")
    records = list(srsly.read_jsonl("a.jsonl"))
    records[0]["spans"][0] |= {"accept": True, "label": "AAA"}
    with pytest.warns(UserWarning) as warned:
        nlp, stages = fine_tune(trained, records)
    assert any('all have a "score"' in str(warning.message) for warning in warned)
    assert stages == ["verdicts", "tuning"] and "AAA" not in nlp.get_pipe("he2eel").labels
    with pytest.raises(He2eelError, match="labelled"):
        tiny.he2eel(*link, "--output", "a.jsonl")


def test_lines_about_one_text_are_merged_and_stay_out_of_dev():
    records = [judged("[A|E1] B", False), judged("A [B|E2]", True)]
    docs = read([*(tiny.record(f"[A|E1] {n}") for n in range(9)), *records])
    assert (tiny.links(docs[-1]), rejected(docs[-1])) == ([("B", "E2")], [("A", "E1")])
    assert [doc.text for doc in hold_out(docs, Path("a.jsonl"))[1]] == ["A 4"]


def test_with_the_stage_off_only_accepted_links_teach_and_it_says_so(trained):
    records = [judged("[Café Lumo|E3] and [Norvik Bank|E1] rose.", False, True)]
    with pytest.warns(UserWarning, match="Rejected links teach nothing"):
        _, stages = fine_tune(trained, records, "--stages.verdicts.epochs", 0)
    assert stages == ["supervised", "rl", "tuning"]


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("TRUE", "false"), (1, 0), (1.0, 0.0)])
def test_a_text_with_verdicts_says_nothing_of_its_other_words(yes, no):
    with pytest.warns(UserWarning, match='no "accept"'):
        (doc,) = read([judged("[A|E1] [B|E2] [C|E3] d", yes, no, None)])
    assert tiny.links(doc) == [("A", "E1")] and rejected(doc) == [("B", "E2")]
    assert [token.ent_iob_ for token in doc] == ["B", "", "", ""]


@pytest.mark.parametrize(
    ("span", "cause"),
    [({"kb_id": "E1", "accept": "maybe"}, "true or false"), ({"accept": True}, 'needs a "kb_id"')],
)
def test_a_verdict_that_cannot_be_read_is_an_error(span, cause):
    with pytest.raises(He2eelError, match=f"line 1.*{cause}"):
        read([{"text": "A", "spans": [{"start": 0, "end": 1, **span}]}])


def test_verdicts_that_disagree_are_not_used():
    record = judged("[A|E1] b", True)
    record["spans"].append(record["spans"][0] | {"accept": False})
    with pytest.warns(UserWarning, match="both accepted and rejected"):
        (doc,) = read([record])
    assert not doc.ents and not rejected(doc)


def test_prodigys_answers_about_one_link_are_verdicts():
    answers = {"[A|E1] B C": "accept", "A [B|E2] C": "reject", "A B [C|E3]": "ignore"}
    tasks = [tiny.record(x) | {"answer": said, "_view_id": "ner"} for x, said in answers.items()]
    with pytest.warns(UserWarning, match="was ignored"):
        (doc,) = read(tasks)
    assert tiny.links(doc) == [("A", "E1")] and rejected(doc) == [("B", "E2")]


def test_they_outlive_convert_and_only_accepted_ones_are_counted():
    Path("entities.csv").write_text("id,name,alt_ids\nE1,Norvik,\nE2,Lumo,X2\n")
    srsly.write_jsonl("a.jsonl", [judged("[Big N|E1] and [Little L|X2]", True, False)])
    tiny.he2eel("convert", "a.jsonl", "a.spacy", "--kb", "entities.csv")
    (doc,) = read_docs("a.spacy", spacy.blank("xx"))
    assert rejected(doc) == [("Little L", "E2")]
    tiny.he2eel("kb", "build", "kb", "--entities", "entities.csv", "--corpus", "a.spacy")
    kb = DiskKB(spacy.Vocab()).from_disk("kb")
    assert kb.get_alias_candidates("Big N") and not kb.get_alias_candidates("Little L")


@pytest.mark.parametrize("mentions", ["detect", "given"])
def test_evaluate_counts_no_link_that_nobody_judged(trained, mentions):
    records = [judged("[Café Lumo|E3] and Norvik Shipping rose.", True)]
    records += [judged("Café Lumo and [Norvik Shipping|E2] rose.", False)]
    srsly.write_jsonl("a.jsonl", records)
    scores = json.loads(tiny.he2eel("evaluate", trained, "a.jsonl", "--mentions", mentions).stdout)
    assert (scores["link_p"], scores["link_r"]) == (0.5, 1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([True, False, None]), min_size=1, max_size=6).filter(any))
def test_the_precision_of_the_judged_model_is_the_share_of_accepted_links(verdicts):
    marked = " ".join(f"[w{n}|E{n}]" for n in range(len(verdicts)))
    record = judged(marked, *verdicts)
    record["spans"] = [span for span in record["spans"] if span["accept"] is not None]
    (reference,) = read([record])
    scores = score_links([Example(tiny.gold_doc(spacy.blank("xx"), marked), reference)])
    assert scores["link_p"] == pytest.approx(verdicts.count(True) / len(record["spans"]))
