"""`kb_score` as a probability."""

import math
from dataclasses import replace
from random import Random

import pytest
import spacy
import tiny
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Span
from spacy.training import Example

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.evaluation.scores import all_scores
from spacy_he2eel.inference.decisions import Calibration
from spacy_he2eel.training import tuning
from spacy_he2eel.training.calibration import fit_calibration
from spacy_he2eel.training.tuning import tune_scores


def link_with(logits, mention_logit):
    """The last of `logits` is NIL's."""
    scale = 1 / (1 + math.exp(-mention_logit)) / sum(map(math.exp, logits))
    *scores, nil_score = (math.exp(logit) * scale for logit in logits)
    ranking = [(Entity(f"E{i}", ""), s) for i, s in enumerate(sorted(scores, reverse=True))]
    entity, score = max([*ranking, (NIL_ENTITY, nil_score)], key=lambda pair: pair[1])
    return Link(Bounds(0, 1), entity, (), None, score, nil_score, tuple(ranking), mention_logit, 1)


links = st.builds(
    link_with,
    st.lists(st.floats(-30, 30), min_size=1, max_size=6),
    st.floats(0, 50) | st.just(math.inf),
)
positive, shift = st.floats(0.2, 5), st.floats(-5, 5)


@given(links, st.builds(Calibration, positive, shift, positive, shift, st.floats(0.1, 1)))
def test_calibrated_scores_keep_their_order_and_add_up_to_one_at_most(link, calibration):
    calibrated = calibration.apply(link)
    entities, scores = [e for e, _ in calibrated.ranking], [s for _, s in calibrated.ranking]
    assert entities == [entity for entity, _ in link.ranking]
    assert scores == sorted(scores, reverse=True)
    assert 0 <= sum(scores) + calibrated.nil_score <= 1 + 1e-9
    assert Calibration().apply(link).score == pytest.approx(link.score)


def test_the_fit_finds_the_calibration_that_drew_the_answers():
    rng, truth = Random(0), Calibration(0.5, 0.4, 0.6, 0.7, 0.6)
    drawn, gold_ids = [], []
    for _ in range(6000):
        logits = [rng.gauss(0, 3) for _ in range(rng.randint(1, 4))]
        drawn.append(link_with(logits, rng.choice([math.inf, rng.uniform(-4, 6)])))
        true = truth.apply(drawn[-1])
        chances = {"NIL": true.nil_score, **{entity.id: score for entity, score in true.ranking}}
        chances[None] = max(1 - sum(chances.values()), 0)
        gold_ids += rng.choices(list(chances), list(chances.values()))
    assert vars(fit_calibration(drawn, gold_ids)) == pytest.approx(vars(truth), abs=0.15)


@pytest.mark.parametrize("margin", [3, 15, 25])
@pytest.mark.parametrize("mention_logit", [20, math.inf])
def test_the_fit_tempers_links_however_sure_they_were(margin, mention_logit):
    link = link_with([margin, 0], mention_logit)
    fitted = fit_calibration([link] * 100, ["E0"] * 70 + ["NIL"] * 30)
    assert fitted.apply(link).score == pytest.approx(0.7, abs=0.06)


def test_a_few_right_answers_change_little_and_none_nothing():
    fitted = fit_calibration([link_with([1, 0], 3)] * 2, ["E0"] * 2)
    assert vars(fitted) == pytest.approx(vars(Calibration()), abs=0.3)
    assert fitted.nil_share == 1
    assert fit_calibration([], []) == Calibration()


def test_tuning_lowers_the_score_of_a_link_that_dev_often_refutes(nlp, linker, tmp_path):
    dev = tiny.examples(nlp, ["We met [Café Lumo|E3]."] * 70 + ["We met [Café Lumo|NIL]."] * 30)
    assert nlp("We met Café Lumo.").ents[0]._.kb_score > 0.9
    scores = tune_scores(nlp, linker, dev, None)
    nlp.to_disk(tmp_path / "tuned")
    (ent,) = tiny.load(tmp_path / "tuned", device=linker.settings.device)("We met Café Lumo.").ents
    assert ent._.kb_score == ent._.kb_candidates[0]["score"] == pytest.approx(0.7, abs=0.06)
    assert scores["calibration_error"] == pytest.approx(abs(ent._.kb_score - 0.7), abs=1e-3)


def test_text_that_labels_no_nil_leaves_nil_alone():
    fitted = fit_calibration([link_with([0, 1], math.inf)] * 500, ["E0"] * 500)
    assert (fitted.nil_shift, fitted.nil_share) == (0, 1)


def test_tuning_sets_a_threshold_that_drops_links_which_are_mostly_wrong(nlp, linker, monkeypatch):
    texts = ["We met [Café Lumo|E3]."] * 10 + ["[Norvik Bank|NIL] rose."] * 5
    dev = tiny.examples(nlp, texts)
    predictions = tuning.predict_with_links(nlp, linker, [example.reference for example in dev])
    for _, made in predictions[10:]:
        ((offsets, link),) = made.items()
        made[offsets] = link._replace(mention_logit=0.1)
    monkeypatch.setattr(tuning, "predict_with_links", lambda *_: predictions)
    assert tune_scores(nlp, linker, dev, None)["link_f"] == 1
    assert linker.tuning.threshold > 0


def test_tuning_scores_what_a_pipeline_that_hides_nil_shows(load):
    nlp = load(keep_nil=False)
    dev = tiny.examples(nlp, ["We met [Café Lumo|E3].", "[Zorblat|NIL] rose."])
    assert tune_scores(nlp, nlp.get_pipe("he2eel"), dev, None)["mention_f"] == pytest.approx(2 / 3)


def test_a_gold_mention_with_no_id_takes_no_part_in_tuning(nlp, linker):
    labelled = tiny.examples(nlp, ["We met [Café Lumo|E3]."] * 5)
    tune_scores(nlp, linker, labelled, None)
    expected, linker.tuning = linker.tuning, replace(linker.tuning, threshold=0.7)
    tune_scores(nlp, linker, labelled + tiny.examples(nlp, ["[Norvik Bank|] rose."] * 30), None)
    assert linker.tuning.threshold == expected.threshold
    assert vars(linker.tuning.calibration) == pytest.approx(vars(expected.calibration), abs=1e-3)


@pytest.mark.parametrize(("last_gold", "error"), [("NIL", (0.8 + 0.2 + 0.7) / 4), ("E1", 1 / 3)])
def test_the_calibration_error_judges_nil_only_where_gold_has_one(last_gold, error):
    nlp = spacy.blank("xx")
    predicted, gold = nlp("a b c d"), nlp("a b c d")
    for doc, ids in ((predicted, ["E1", "E2", "E1", "NIL"]), (gold, ["E1", "E1", "E1", last_gold])):
        doc.ents = [Span(doc, i, i + 1, "ORG", kb_id=id) for i, id in enumerate(ids)]
    for ent, score in zip(predicted.ents, [0.9, 0.9, 0.8, 0.3], strict=True):
        ent._.kb_score = score
    assert all_scores([Example(predicted, gold)], None)["calibration_error"] == pytest.approx(error)
