"""A model can gain or lose features, sources and parts, and earlier pipelines link as before."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import spacy
import tiny
from safetensors.numpy import load_file

from spacy_he2eel import candidates
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.evidence import links, spans
from spacy_he2eel.inference.decisions import Proposal, Rule
from spacy_he2eel.inference.loop import Episode, Procedure, infer

RELEASE = Path(__file__).parent / "releases/0.1/pipeline"
TEXTS = [tiny.record(marked)["text"] for marked in tiny.sentences(8, seed=6)]
SOURCE = '''
from spacy_he2eel.candidates.alias import entities
from spacy_he2eel.candidates.lookup import Candidate

ORDER = 15


def match(lookup, bounds, found):
    """A mention may be an id."""
    by_id = entities(lookup, [lookup.text.surface(*bounds)])
    return found + [Candidate(entity, "identifier") for entity in by_id.values()]
'''


class Length(NamedTuple):
    characters: float


def add_features(monkeypatch, calls):
    """Ahead of the others, so that every column moves."""

    def of_names(subtask, found):
        calls.append("link")
        return [Length(len(candidate.entity.name) / 10) for candidate in found]

    def of_spans(lookup, window, max_words):
        calls.append("span")
        return np.ones((len(window.words), max_words, 1), np.float32)

    monkeypatch.setattr(links, "GROUPS", {Length: links.by_candidate(of_names, 1), **links.GROUPS})
    monkeypatch.setattr(spans, "GROUPS", {Length: of_spans, **spans.GROUPS})


@pytest.fixture
def new(bert, table, device):
    """Makes a pipeline with these settings of the model, and trains it for a step."""

    def new(**model):
        nlp, config = spacy.blank("xx"), tiny.linker_config(bert, table)
        config["model"] |= model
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
def test_pipelines_saved_without_a_feature_link_as_before(trained, new, monkeypatch, tmp_path):
    before, calls = [all_links(spacy.load(path)) for path in (trained, RELEASE)], []
    add_features(monkeypatch, calls)
    assert [all_links(spacy.load(path)) for path in (trained, RELEASE)] == before
    assert all(map(any, before)) and not calls

    new().to_disk(tmp_path)
    architecture, _ = saved_architecture(tmp_path)
    assert architecture["link_features"][0] == architecture["span_features"][0] == "characters"
    calls.clear()
    assert tiny.offered(spacy.load(tmp_path), "[Norvik|] rose.") and set(calls) == {"link", "span"}


def test_a_model_that_drops_a_feature_keeps_the_others_by_name(new, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(
            links, "GROUPS", {g: f for g, f in links.GROUPS.items() if g is not links.NameEvidence}
        )
        nlp = new()
        expected = tiny.scored_links(nlp(tiny.gold_doc(nlp, "[Norvik|] rose.")))
        nlp.to_disk(tmp_path)
    assert "same_name" not in saved_architecture(tmp_path)[0]["link_features"]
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


def test_a_new_source_is_one_new_file(load, new, tmp_path, monkeypatch, request):
    (tmp_path / "identifier.py").write_text(SOURCE)
    monkeypatch.setattr(candidates, "__path__", [*candidates.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop("spacy_he2eel.candidates.identifier"))
    assert tiny.offered(new(n_nearest=0), "[E3|] rose.") == ["E3"]
    assert tiny.offered(load(model={"n_nearest": 0}), "[E3|] rose.") == []


@pytest.mark.parametrize(
    "left_out",
    [[], ["span_memory"], ["piece_bags"], ["sentence_encoder"], ["piece_bags", "sentence_encoder"]],
    ids=" ".join,
)
def test_each_optional_part_can_be_left_out(new, bert, left_out, tmp_path):
    weights_of = {
        "span_memory": "mention_policy.memory.",
        "piece_bags": "discriminator.bags.",
        "sentence_encoder": "sentence_encoder.",
    }
    nlp = new(sentence_encoder=str(bert), leave_out=left_out)
    nlp.to_disk(tmp_path)
    architecture, tensors = saved_architecture(tmp_path)
    with_weights = [
        p for p, start in weights_of.items() if any(t.startswith(start) for t in tensors)
    ]
    assert architecture["parts"] == with_weights == [p for p in weights_of if p not in left_out]
    ours, loaded = (n(tiny.gold_doc(n, "[Norvik|] rose.")) for n in (nlp, spacy.load(tmp_path)))
    assert tiny.scored_links(loaded) == [pytest.approx(tiny.scored_links(ours)[0])]


def test_an_unknown_part_is_refused_by_name(new):
    with pytest.raises(He2eelError, match=r"piece_bags.*not 'bags'"):
        new(leave_out=["bags"])


@pytest.mark.parametrize("max_rounds", [1, 2, None])
def test_overlapping_spans_are_all_linked_before_one_is_chosen(nlp, linker, max_rounds):
    (labelled,) = linker.labelled_texts(tiny.examples(nlp, ["We met Norvik Bank."]))
    # The policy's order would take "Norvik" first.
    rivals = [Proposal(Bounds(2, 3), 9), Proposal(Bounds(2, 4), 8), Proposal(Bounds(3, 4), -3)]

    def propose(scores):
        return [[p for p in rivals if view.state.is_open(p.bounds)] for view in scores.views]

    def longest_first(links):
        return sorted(links, key=lambda link: -len(link.bounds.words))

    n_linked = []
    linker.agent.discriminator.register_forward_pre_hook(lambda _, x: n_linked.append(len(x[0])))
    episode = Episode(State(labelled.text), labelled.lookup)
    infer(linker.agent, [episode], Procedure(max_rounds, False, Rule(propose, list, longest_first)))
    link, *others = episode.state.links.values()
    if max_rounds is None:  # The paper's procedure links one mention for each encoding.
        assert (n_linked, link.bounds, len(others)) == ([1, 1], (2, 3), 1)
    else:
        assert (n_linked, link.bounds, link.entity.id, others) == ([3], (2, 4), "E1", [])
