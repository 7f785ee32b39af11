"""`nlp.update`, and what it learns from each kind of gold."""

import math
from random import Random

import numpy as np
import pytest
import spacy
import tiny
from spacy.tokens import Doc, Span
from spacy.training import Example

from spacy_he2eel.episode.state import State
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.inference.high_level import View
from spacy_he2eel.learning.samples import Noise, Sample
from spacy_he2eel.learning.supervised import supervised_losses


def labelled(nlp, example):
    return nlp.get_pipe("he2eel").labelled_texts([example])[0]


def loss_terms(nlp, reference):
    text, gold, lookup, *_ = labelled(nlp, Example(nlp.make_doc(reference.text), reference))
    samples = [Sample(View(State(text), text.windows[0], lookup), gold)]
    agent = nlp.get_pipe("he2eel").agent
    losses = supervised_losses(agent, samples, Noise(), Random(0), label_smoothing=0)
    return {name for name, loss in losses.items() if loss.item()}


@pytest.mark.parametrize(
    "texts",
    [[], [""], [" \t\r\n", ""], ["it rained"], ["", "[Zorblat|NIL] rose.", "[Zorblat|E1] rose."]],
)
def test_the_loss_and_the_weights_stay_finite_with_little_to_learn(untrained, texts):
    linker = untrained.get_pipe("he2eel")
    losses = linker.update(tiny.examples(untrained, texts), sgd=untrained.create_optimizer())
    assert math.isfinite(losses["he2eel"])
    assert all(parameter.isfinite().all() for parameter in linker.agent.parameters())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_update_learns_and_never_puts_gold_on_the_predicted_docs(untrained, precision):
    untrained.get_pipe("he2eel").configure(precision=precision)
    examples = tiny.examples(untrained, tiny.sentences(15, seed=3))
    optimizer = untrained.initialize(lambda: examples)
    optimizer.learn_rate = 0.01
    losses = [untrained.update(examples, sgd=optimizer)["he2eel"] for _ in range(15)]
    assert losses[-1] < losses[0] / 2
    assert "link_f" in untrained.evaluate(examples)
    assert not any(example.predicted.ents for example in examples)
    assert untrained.get_pipe("he2eel").labels == ("FAC", "ORG", "PERSON")


def test_unannotated_words_nil_and_an_unknown_link_are_three_different_things(untrained):
    def terms(marked):
        return loss_terms(untrained, tiny.gold_doc(untrained, marked, default="missing"))

    untrained.get_pipe("he2eel").agent.high_level.lift.bias.data -= 100  # It proposes nothing.
    assert terms("Norvik rose.") == set()
    assert terms("[Norvik|] rose.") == {"mention"}
    assert terms("[Norvik|NIL] rose.") >= {"mention", "link"}


def test_gold_is_aligned_by_characters(untrained):
    reference = Doc(untrained.vocab, ["an", "e", "-", "bank"], [True, False, False, False])
    reference.ents = [Span(reference, 1, 4, "ORG", kb_id="E1")]
    predicted = Doc(untrained.vocab, ["an", "e-bank"], [True, False])
    mentions = labelled(untrained, Example(predicted, reference)).gold.mentions
    assert {bounds: mention.entity.id for bounds, mention in mentions.items()} == {(1, 2): "E1"}


def test_gold_that_cannot_be_learned_is_reported_and_still_counts_as_missed(nlp):
    reference = Doc(nlp.vocab, ["Zorblat", "s"], [False, False])
    reference.ents = [Span(reference, 0, 1, "ORG", kb_id="E1")]
    examples = [Example(nlp.make_doc(reference.text), reference)]
    examples += tiny.examples(nlp, ["[Zorblat|E404] rose.", "[Norvik Bank|E1] rose."])
    assert nlp.evaluate(examples)["link_r"] == pytest.approx(1 / 3)
    with pytest.warns(UserWarning) as caught:
        assert math.isfinite(nlp.update(examples)["he2eel"])
    messages = [str(warning.message) for warning in caught]
    for problem in ("inside a word", "not in the KB"):
        assert sum(text.startswith("1 gold") and problem in text for text in messages) == 1


def test_an_example_with_two_texts_is_refused(untrained):
    example = Example(untrained.make_doc("Norvik  rose."), untrained.make_doc("Norvik rose."))
    with pytest.raises(He2eelError, match="different texts"):
        untrained.update([example])


def test_a_training_text_does_not_see_the_counts_that_it_added(bert, table, tmp_path):
    own, unseen = "[Lumo|E3] met [Norvik|E1].", "[Lumo|E3] and [Norvik|E1]."
    corpus = tiny.write_corpus(tmp_path / "train.jsonl", [own, "[Norvik|E1] met [Norvik|E1]."])
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--corpus", corpus)
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config=tiny.linker_config(bert, tmp_path / "kb"))
    nlp.initialize()

    def counts(marked):
        """Of each mention's candidates by alias: the alias's, and the entity's."""
        outcomes, found = tiny.training_outcomes(nlp, marked), [{}, {}]
        rows = np.flatnonzero(outcomes.is_from("alias"))
        logs = link_evidence(outcomes, ["log_corpus_count"])[rows, 0]
        for owner, entity, log in zip(
            outcomes.owners[rows], outcomes.entities(rows), logs, strict=True
        ):
            found[owner][entity.id] = (round(math.expm1(2 * log)), entity.corpus_count)
        return found

    assert counts(unseen) == [{"E3": (1, 1)}, {"E1": (3, 3), "E2": (0, 0)}]
    assert counts(own) == [{}, {"E1": (2, 2), "E2": (0, 0)}]


def test_a_training_text_does_not_match_the_words_of_its_own_alias(nlp, linker, table, tmp_path):
    own = "[Wibbet Quexal|E3] rose."
    corpus = tiny.write_corpus(tmp_path / "train.jsonl", [own])
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--corpus", corpus)
    linker.set_kb(tmp_path / "kb")
    linker.configure(candidates="aliases")
    found = [tiny.training_outcomes(nlp, text) for text in ("[Quexal Wibbet|E3] fell.", own)]
    assert [outcomes.are(["E3"]).any() for outcomes in found] == [True, False]
