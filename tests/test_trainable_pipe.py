"""What spaCy expects of any TrainablePipe, and the model's settings beside trained weights."""

import pickle
import warnings
from pathlib import Path

import pytest
import spacy
import tiny
import torch
from thinc.api import Adam

RELEASE = Path(__file__).parent / "releases/0.1/pipeline"
MARKED = "We met [Café Lumo|E3] and [Norvik Bank|NIL|X]. Zorblat rose."


def test_predict_changes_no_doc_and_set_annotations_writes_to_those_it_is_given(nlp, linker):
    doc = tiny.gold_doc(nlp, MARKED)
    other, before = doc.copy(), doc.to_bytes()
    predictions = linker.predict([doc])
    linker.set_annotations([other], predictions)
    assert doc.to_bytes() == before
    assert tiny.links(other) == [("Café Lumo", "E3"), ("Norvik Bank", "E1"), ("Zorblat", "NIL")]
    assert tiny.scored_links(other) == tiny.scored_links(nlp(doc))
    assert linker.predict([]) == []


def test_a_label_added_before_initialise_is_kept(bert, table):
    nlp = spacy.blank("xx")
    linker = nlp.add_pipe("he2eel", config=tiny.linker_config(bert, table))
    assert [linker.add_label("SHIP"), linker.add_label("SHIP")] == [1, 0]
    assert linker.labels == ("SHIP",)
    nlp = pickle.loads(pickle.dumps(nlp))
    linker = nlp.get_pipe("he2eel")
    nlp.initialize(lambda: tiny.examples(nlp, ["[Norvik|E1|ORG] rose."]))
    assert linker.labels == ("ORG", "SHIP")
    with pytest.raises(ValueError, match="string"):
        linker.add_label(7)


def test_a_label_added_in_the_middle_of_training_is_learned(nlp, linker):
    optimizer = Adam(0.01)
    nlp.update(tiny.examples(nlp, ["[Norvik Bank|E1|ORG] rose."]), sgd=optimizer)
    assert (linker.add_label("ORG"), linker.add_label("CAFE")) == (0, 1)
    for _ in range(10):
        nlp.update(tiny.examples(nlp, ["We met [Café Lumo|E3|CAFE]."]), sgd=optimizer)
    assert [ent.label_ for ent in nlp("We met Café Lumo.").ents] == ["CAFE"]


def weights(nlp):
    return nlp.get_pipe("he2eel").agent.low_level.discriminator.own.weight.detach().cpu().clone()


def after_updates(load, n=1, **settings):
    spacy.util.fix_random_seed(0)
    nlp, optimizer = load(), Adam(0.01, **{"L2": 0.0, "grad_clip": 0.0, **settings})
    steps = [weights(nlp)]
    for _ in range(n):
        nlp.update(tiny.examples(nlp, ["[Norvik|E2] rose."]), sgd=optimizer)
        steps.append(weights(nlp))
    return nlp, optimizer, steps


def test_the_optimizers_l2_and_grad_clip_are_used(load):
    start, plain = after_updates(load)[2]
    decayed = after_updates(load, L2=5.0)[2][1]
    assert torch.allclose(plain - decayed, 0.01 * 5 * start, atol=1e-6)
    # As a part of the gradient, so large an L2 decides the direction of Adam's first step.
    coupled = after_updates(load, L2=1e6, L2_is_weight_decay=False)[2][1]
    assert torch.allclose(start - coupled, 0.01 * start.sign(), atol=1e-4)
    # Adam undoes any scale, down to its epsilon.
    clipped = after_updates(load, grad_clip=1e-12)[2][1]
    assert (clipped - start).abs().max() < 1e-4 < (plain - start).abs().max()


def test_the_optimizers_averages_stand_in_while_they_are_used(load, tmp_path):
    nlp, optimizer, (_, first, second) = after_updates(load, 2, use_averages=True)
    with nlp.use_params(optimizer.averages):
        nlp.to_disk(tmp_path)
    assert weights(nlp).equal(second)
    assert torch.allclose(weights(spacy.load(tmp_path)), 0.25 * first + 0.75 * second, atol=1e-6)
    assert after_updates(load, use_averages=False)[1].averages is None


def test_the_kb_can_be_left_out_of_saving_and_of_loading(load, linker, tmp_path):
    linker.to_disk(tmp_path / "bare", exclude=["kb"])
    linker.to_disk(tmp_path / "whole")
    assert sorted(path.name for path in (tmp_path / "bare").iterdir()) == [
        "agent.safetensors",
        "he2eel.json",
    ]
    other = load().get_pipe("he2eel")
    other.kb.add("E9", name="Zorblat")
    other.from_disk(tmp_path / "bare").from_disk(tmp_path / "whole", exclude=["kb"])
    other.from_bytes(linker.to_bytes(exclude=["kb"])).from_bytes(linker.to_bytes(), exclude=["kb"])
    assert "E9" in other.kb
    other.to_disk(tmp_path / "whole", exclude=["kb"])
    assert "E9" not in other.from_disk(tmp_path / "whole").kb


def from_pretrained(path, **model):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={"pretrained": str(path), "model": model})
    return nlp


def test_a_setting_that_no_weight_depends_on_takes_effect_and_is_saved(trained, load, tmp_path):
    def n_by_vector(nlp):
        nlp.get_pipe("he2eel").configure(candidates="vectors")
        return len(tiny.offered(nlp, "[Norvik|] rose."))

    model = {"n_nearest": 1}
    assert n_by_vector(load()) > 1
    for nlp in (load(model=model), from_pretrained(trained, **model)):
        nlp.to_disk(tmp_path)
        for copy in (nlp, spacy.load(tmp_path), from_pretrained(tmp_path)):
            assert n_by_vector(copy) == 1


@pytest.mark.parametrize(
    ("name", "value"), [("hidden_width", 7), ("name", "another"), ("parts", ["name_generator"])]
)
def test_any_other_setting_warns_that_it_cannot(trained, load, name, value):
    with pytest.warns(UserWarning, match=f"keep their own {name},"):
        load(model={name: value})
    with pytest.warns(UserWarning, match=f"keep their own {name},"):
        from_pretrained(trained, **{name: value})("Norvik rose.")


def test_the_settings_that_the_weights_were_made_with_need_no_warning(trained, bert):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert from_pretrained(trained, name=str(bert), **tiny.MODEL)("Norvik Bank rose.").ents


@pytest.mark.filterwarnings("ignore:.*W095")
def test_a_setting_that_the_first_release_saved_and_ignored_stays_ignored():
    with pytest.warns(UserWarning, match="keep their own max_candidates"):
        nlp = tiny.load(RELEASE, pretrained="starter", model={"max_candidates": 1, "n_nearest": 0})
    assert len(tiny.offered(nlp, "[Norvik|] rose.")) > 1


@pytest.mark.filterwarnings("ignore:.*W095")
def test_weights_of_the_first_release_know_their_settings_and_take_new_ones(tmp_path):
    model = spacy.util.load_config(RELEASE / "config.cfg")["components"]["he2eel"]["model"]
    with warnings.catch_warnings(action="error", category=UserWarning):
        from_pretrained(RELEASE, **model).to_disk(tmp_path)
    nlp = tiny.load(tmp_path, model={"max_candidates": 1, "n_nearest": 0})
    assert len(tiny.offered(nlp, "[Norvik|] rose.")) == 1
    nlp.to_disk(tmp_path)
    with pytest.warns(UserWarning, match="keep their own max_candidates,"):
        tiny.load(tmp_path, model={"max_candidates": 30})
    with pytest.warns(UserWarning, match="keep their own name,"):
        from_pretrained(RELEASE, name="another")("Norvik rose.")


def test_encoder_from_beside_pretrained_warns(trained):
    with pytest.warns(UserWarning, match="`encoder_from` has no effect"):
        from_pretrained(trained).get_pipe("he2eel").initialize(list, encoder_from="transformer")
