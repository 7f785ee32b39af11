"""A model with a reviser settles together the names that no first round can tell apart."""

from random import Random

import pytest
import spacy
import srsly
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_gpu import simulated_gpus

from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.inference import revision
from spacy_he2eel.training import loop
from spacy_he2eel.training.plan import RevisionPlan
from spacy_he2eel.training.revision import add_reviser

# Each town's name is in two regions, and two names have just one region in common. The encoder
# reads none of the names, so neither mention of a pair can be linked without the other.
REGIONS = ["Aa", "Bb", "Cc", "Dd", "Ee", "Ff"]
PAIRS = [(a, b) for a in range(6) for b in range(a)]


def towns(mark):
    letters = "αβγδεζηθικλμνξο"
    return {f"{mark}{letter}": set(pair) for letter, pair in zip(letters, PAIRS, strict=True)}


def table_of(*marks):
    rows = [
        f"{name}{region},{name},town in {REGIONS[region]}\n"
        for mark in marks
        for name, regions in towns(mark).items()
        for region in sorted(regions)
    ]
    return "id,name,description\n" + "".join(rows)


def journeys(mark, n_texts):
    known = towns(mark)
    texts = [
        f"In [{one}|{one}{region}] and [{other}|{other}{region}] it rained."
        for one in known
        for other in known
        if one != other
        for region in known[one] & known[other]
    ]
    return Random(0).sample(texts, n_texts)


def write_config(folder, bert, **settings):
    return tiny.write_project(
        folder,
        encoder=bert,
        entities=table_of("Ω", "Ψ", "Δ"),
        train=journeys("Ω", 100),
        dev=journeys("Ψ", 20),
        settings={
            # With word matches, the first round itself would read the neighbours' candidates.
            "components.he2eel.model.parts": ["entity_vectors"],
            "stages.supervised.epochs": 2,
            "stages.rl.epochs": 0,
            "stages.noise.marked_up": 0,
            "stages.noise.drop_description": 0,
            "stages.revision.epochs": 4,
            "stages.revision.learn_rate": 0.005,
            **settings,
        },
    )


@pytest.fixture(scope="module")
def revising(tmp_path_factory, bert, device):
    """The output folder of a run with a revision stage."""
    folder = tmp_path_factory.mktemp("revising")
    tiny.train(write_config(folder, bert), folder / "output", device=device)
    return folder / "output"


@pytest.fixture(scope="module")
def nlp(revising, device):
    return tiny.load(revising / "model-best", device=device)


def f1(nlp):
    return nlp.evaluate(tiny.examples(nlp, journeys("Δ", 30)))["link_f"]


def test_two_doubtful_names_settle_each_other(nlp, revising, device):
    assert f1(nlp) > 0.95
    assert f1(tiny.load(revising / "model-best", device=device, inference="pipeline")) < 0.75
    assert f1(tiny.load(revising / "model-last", device=device)) < 0.9
    *_, revised, tuned = srsly.read_jsonl(revising / "log.jsonl")
    assert (revised["stage"], tuned["stage"]) == ("revision", "tuning")
    assert tuned["link_f"] >= revised["link_f"] > 0.95 and revised["loss_revision"] > 0


def test_a_changed_link_is_explained_as_the_second_rounds(nlp):
    linker = nlp.get_pipe("he2eel")
    texts = [tiny.record(marked)["text"] for marked in journeys("Δ", 10)]
    with linker.configured(inference="pipeline", threshold=0):
        first = [ent.kb_id_ for doc in nlp.pipe(texts) for ent in doc.ents]
    with linker.configured(max_rounds=2):
        made = [ent for doc in nlp.pipe(texts) for ent in doc.ents]
    rounds = [ent._.he2eel_decision["round"] for ent in made]
    assert rounds == [1 + (ent.kb_id_ != id) for ent, id in zip(made, first, strict=True)]
    assert set(rounds) == {1, 2}
    for doc in nlp.pipe(texts):
        in_order = [decision["round"] for decision in linker.explain(doc)]
        assert in_order == sorted(in_order)


@pytest.mark.parametrize("mentions", ["detect", "given"])
def test_a_link_from_upstream_guides_the_others_and_is_never_revised(nlp, mentions):
    with nlp.get_pipe("he2eel").configured(mentions=mentions):
        for upstream, ours in (("Δβ0", "Δα0"), ("Δγ1", "Δα1"), ("Δβ2", None)):
            marked = f"In [{upstream[:2]}|{upstream}] and [Δα|] it rained."
            found = dict(tiny.links(nlp(tiny.gold_doc(nlp, marked))))
            assert found[upstream[:2]] == upstream and ours in (None, found["Δα"])


@settings(max_examples=15)
@given(st.lists(st.sampled_from([*towns("Δ"), "and", "In", ".", "\n", "it rained"]), max_size=40))
def test_scores_stay_probabilities_in_order_whatever_the_blocks(nlp, words):
    with pytest.MonkeyPatch.context() as patch:
        whole = nlp(" ".join(words))
        patch.setattr(revision, "_BLOCK", 3)
        patch.setattr(revision, "_MARGIN", 1000)
        in_blocks = nlp(whole.text)
    scores = [[ent._.kb_score for ent in doc.ents] for doc in (whole, in_blocks)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    for ent in whole.ents:
        scores = [candidate["score"] for candidate in ent._.kb_candidates]
        assert scores == sorted(scores, reverse=True) and 0 <= sum(scores) <= 1 + 1e-9


def test_neither_padding_nor_its_batch_changes_what_the_reviser_hears_of_a_text(nlp):
    def scores(doc):
        return [(ent.kb_id_, pytest.approx(ent._.kb_score, abs=1e-4)) for ent in doc.ents]

    texts = [tiny.record(marked)["text"] for marked in journeys("Δ", 12)]
    alone = [scores(nlp(text)) for text in texts]
    padded = [text.replace("In ", "In" + " " * 200) for text in texts]
    assert all(alone)
    for together in (texts, padded):
        assert [[(e.kb_id_, e._.kb_score) for e in d.ents] for d in nlp.pipe(together)] == alone


def test_a_reviser_that_adds_nothing_leaves_the_first_rounds_links(load):
    nlp = load(top_k=50)
    linker, texts = (
        nlp.get_pipe("he2eel"),
        [tiny.record(t)["text"] for t in tiny.sentences(8, seed=3)],
    )
    with linker.configured(inference="pipeline"):
        first = [link for doc in nlp.pipe(["", *texts]) for link in tiny.scored_links(doc)]
    linker.agent.set_reviser(Reviser().eval())
    with linker.configured(max_rounds=2):
        revised = [link for doc in nlp.pipe(["", *texts]) for link in tiny.scored_links(doc)]
    assert first and revised == [pytest.approx(link, abs=1e-6) for link in first]


def test_the_reviser_links_and_is_fitted_on_a_simulated_gpu(revising):
    with simulated_gpus(1):
        nlp = tiny.load(revising / "model-best", device="cuda")
        assert f1(nlp) > 0.95
        examples, plan = tiny.examples(nlp, journeys("Ω", 4)), RevisionPlan(epochs=1)
        assert add_reviser(nlp.get_pipe("he2eel"), examples, plan, Random(0))["loss_revision"] > 0
        assert f1(nlp) < 0.95


def test_a_reviser_that_gains_nothing_is_not_kept_nor_fitted_again(bert, tmp_path, monkeypatch):
    config = write_config(tmp_path, bert, **{"stages.revision.words": 50})
    options = ("--stages.supervised.epochs", 1, "--stages.revision.learn_rate", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "tune_rounds", lambda *_: 1 / 0)
        patch.setattr(loop, "tune_scores", lambda *_: {"link_f": 0.5})
        tiny.train(config, tmp_path / "out", *options)
    log = tiny.train(config, tmp_path / "out", "--resume", *options)
    assert [row["stage"] for row in log] == ["supervised", "revision", "tuning"]
    best = spacy.load(tmp_path / "out/model-best").get_pipe("he2eel")
    assert best.agent.low_level.reviser is None


def test_one_that_hears_only_links_settles_a_pair_and_leaves_a_lone_link_as_it_is(revising):
    nlp = tiny.load(revising / "model-best", threshold=0.0)
    linker, plan = nlp.get_pipe("he2eel"), RevisionPlan(None, 4, 0.005, links_only=True)
    add_reviser(linker, tiny.examples(nlp, journeys("Ω", 100)), plan, Random(0))
    linker.from_bytes(linker.to_bytes())
    assert f1(nlp) > 0.95
    lone, scores = tiny.gold_doc(nlp, "In [Δα|] it rained."), []
    for inference in ("pipeline", "hierarchical"):
        with linker.configured(inference=inference, mentions="given"):
            scores.append(nlp(lone.copy()).ents[0]._.kb_score)
    assert scores[0] == pytest.approx(scores[1])
