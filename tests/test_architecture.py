"""A model can gain or lose features and parts, and earlier pipelines link as before."""

import json
from dataclasses import replace

import numpy as np
import pytest
import spacy
import tiny
from safetensors.numpy import load_file

from spacy_he2eel.episode.state import State
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence import catalogue
from spacy_he2eel.inference import high_level, loop
from spacy_he2eel.inference.loop import Episode, Procedure, infer

RELEASE = tiny.RELEASES / "0.1/pipeline"
TEXTS = [tiny.record(marked)["text"] for marked in tiny.sentences(8, seed=6)]


def change_features(monkeypatch):
    """New models lose two, and have the others in reverse order, so that the columns move."""
    usual = catalogue.features_of_a_new_model

    def changed(**options):
        gone = ("kb_size", "log_words")
        return {
            kind: [n for n in names[::-1] if n not in gone]
            for kind, names in usual(**options).items()
        }

    monkeypatch.setattr(catalogue, "features_of_a_new_model", changed)


@pytest.fixture
def new(bert, table, device):
    """Makes a pipeline with these settings of the model, and trains it for a step."""

    def new(**model):
        nlp, config = spacy.blank("xx"), tiny.linker_config(bert, table, **model)
        nlp.add_pipe("he2eel", config={**config, "device": device, "top_k": 50})
        examples = tiny.examples(nlp, tiny.sentences(4, seed=0))
        nlp.update(examples, sgd=nlp.initialize(lambda: examples))
        return nlp

    return new


def all_links(nlp):
    return [tiny.scored_links(doc) for doc in nlp.pipe(TEXTS)]


def saved_architecture(folder):
    tensors = load_file(folder / "he2eel/agent.safetensors")
    return json.loads(tensors["description.json"].tobytes())["architecture"], list(tensors)


@pytest.mark.filterwarnings("ignore:.*W095")
def test_saved_pipelines_link_as_before_when_new_models_get_other_features(trained, monkeypatch):
    before = [all_links(spacy.load(path)) for path in (trained, RELEASE)]
    change_features(monkeypatch)
    assert [all_links(spacy.load(path)) for path in (trained, RELEASE)] == before
    assert all(map(any, before))


def test_a_model_that_drops_a_feature_keeps_the_others_by_name(new, trained, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        change_features(patch)
        nlp = new()
        expected = tiny.scored_links(nlp(tiny.gold_doc(nlp, "[Norvik|] rose.")))
        nlp.to_disk(tmp_path)
    ours, usual = (saved_architecture(folder)[0] for folder in (tmp_path, trained))
    for kind in ("span_features", "link_features"):
        assert set(ours[kind]) < set(usual[kind])
    nlp = spacy.load(tmp_path)
    assert tiny.scored_links(nlp(tiny.gold_doc(nlp, "[Norvik|] rose."))) == expected


@pytest.mark.parametrize("kind", ["parts", "sources", "span_features", "link_features"])
def test_weights_that_list_an_unknown_name_are_refused(nlp, linker, kind, tmp_path):
    agent = linker.agent
    names = [*getattr(agent.architecture, kind)[:-1], "telepathy"]
    agent.architecture = replace(agent.architecture, **{kind: names})
    nlp.to_disk(tmp_path)
    with pytest.raises(He2eelError, match=r"newer release.*telepathy"):
        spacy.load(tmp_path)


@pytest.mark.parametrize(
    "parts",
    [[], ["word_matches"], ["entity_vectors"], ["name_generator"], tiny.EVERY_PART["parts"]],
    ids=str,
)
def test_each_optional_part_can_be_left_out(new, parts, tmp_path):
    nlp = new(parts=parts)
    nlp.to_disk(tmp_path)
    architecture, tensors = saved_architecture(tmp_path)
    has = {
        "word_matches": "words" in architecture["sources"],
        "entity_vectors": any(name.startswith("low_level.vector_generator.") for name in tensors),
        "name_generator": any(name.startswith("low_level.name_generator.") for name in tensors),
    }
    assert [part for part in has if has[part]] == parts == architecture["parts"][: len(parts)]
    ours, loaded = (n(tiny.gold_doc(n, "[Norvik|] rose.")) for n in (nlp, spacy.load(tmp_path)))
    assert tiny.scored_links(loaded) == [pytest.approx(tiny.scored_links(ours)[0])]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"parts": ["bags"]}, r"name_generator, not 'bags'"),
        ({"span_budget": 0}, "`span_budget` must be above 0"),
        ({"span_cost": 1.0}, "the cost below 1"),
    ],
)
def test_a_bad_setting_of_the_model_is_refused_by_name(new, model, message):
    with pytest.raises(He2eelError, match=message):
        new(**model)


def test_a_config_that_names_the_first_architecture_still_trains_and_links(bert, tmp_path):
    config = tiny.write_project(
        tmp_path,
        encoder=bert,
        entities=tiny.ENTITIES,
        train=tiny.sentences(100, seed=0),
        dev=tiny.sentences(4, seed=1),
        settings={"stages.rl.steps_per_epoch": 1},
    )
    first = spacy.util.load_config(config)
    del (model := first["components"]["he2eel"]["model"])["parts"]
    model |= {"@architectures": "spacy_he2eel.Agent.v1", "sentence_encoder": str(bert)}
    first.to_disk(config)
    with pytest.warns(UserWarning, match="no use for `sentence_encoder`"):
        tiny.train(config, tmp_path / "out")
    nlp = spacy.load(tmp_path / "out/model-best")
    assert tiny.links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]
    assert nlp.update(tiny.examples(nlp, ["[Norvik|E1] rose."]))["he2eel"] > 0


@pytest.mark.parametrize("max_rounds", [1, 2, None])
def test_overlapping_spans_are_all_linked_before_one_is_chosen(
    nlp, linker, monkeypatch, max_rounds
):
    (labelled,) = linker.labelled_texts(tiny.examples(nlp, ["We met Norvik Bank."]))
    linked, link_spans = [], loop.link_spans

    def propose(agent, scores):
        """By their logits, the high level would take "Norvik" first."""
        is_chosen = np.zeros(scores.host_logits.shape, bool)
        for cell, logit in {(0, 2, 0): 4, (0, 2, 1): 3, (0, 3, 0): -3}.items():
            is_chosen[cell], scores.host_logits[cell] = scores.legal[cell].item(), logit
        return is_chosen

    def noting(agent, vectors, spans, **options):
        linked.append(spans.surfaces)
        return link_spans(agent, vectors, spans, **options)

    monkeypatch.setattr(high_level, "worth_linking", propose)
    monkeypatch.setattr(loop, "link_spans", noting)
    episode = Episode(State(labelled.text), labelled.lookup)
    infer(linker.agent, [episode], Procedure(max_rounds))
    assert linked == [["Norvik", "Norvik Bank", "Bank"]]
    assert [(x.bounds, x.entity.id) for x in episode.state.links.values()] == [((2, 4), "E1")]
