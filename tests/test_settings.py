"""Every setting and extension of the component."""

from dataclasses import replace

import pytest
import spacy
import tiny
import torch
from spacy.tokens import Span
from tiny import links

from spacy_he2eel.errors import He2eelError

TEXT = "We met Café Lumo. Zorblat rose. Then Norvik Bank rose."
LINKS = [("Café Lumo", "E3"), ("Zorblat", "NIL"), ("Norvik Bank", "E1")]
TOWER = "Norvik [Bank Tower||FAC] opened on [Monday||DATE]."


def test_the_defaults():
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel")
    expected = {
        "kb": None,
        "pretrained": "starter",
        "inference": "hierarchical",
        "max_rounds": "auto",
        "mentions": "detect",
        "candidates": "all",
        "overwrite": "auto",
        "labels_discard": "auto",
        "threshold": "auto",
        "keep_nil": True,
        "top_k": 5,
        "device": "auto",
        "precision": "auto",
    }
    config = nlp.get_pipe_config("he2eel")
    assert {name: config[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("inference", "greedy"),
        ("max_rounds", 0),
        ("max_rounds", "many"),
        ("max_rounds", 1.5),
        ("mentions", "gold"),
        ("overwrite", "sometimes"),
        ("labels_discard", "DATE"),
        ("threshold", -0.1),
        ("threshold", 1.5),
        ("threshold", "high"),
        ("types", {"ORG": []}),
        ("keep_nil", "maybe"),
        ("top_k", -1),
        ("glance", "often"),
        ("device", "tpu"),
        ("device", "cuda:first"),
        ("precision", "fp8"),
        ("kb", 7),
        ("no_such_setting", 1),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=rf"`{name}` must be|-> {name}\b"):
        spacy.blank("xx").add_pipe("he2eel", config={name: value})


def test_use_before_initialise_says_what_to_do(bert, table):
    nlp = spacy.blank("xx")
    linker = nlp.add_pipe("he2eel", config=tiny.linker_config(bert, table))
    examples = tiny.examples(nlp, ["[Norvik Bank|E1] rose."])
    for use in (lambda: nlp(TEXT), lambda: list(nlp.pipe([TEXT])), lambda: linker.update(examples)):
        with pytest.raises(He2eelError, match=r"nlp\.initialize"):
            use()


def test_a_missing_encoder_is_named(tmp_path, table):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config=tiny.linker_config(tmp_path / "absent", table))
    with pytest.raises(He2eelError, match=r"Cannot load the encoder .*absent"):
        nlp.initialize()


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_labels_and_extensions(load, mode):
    doc = load(**tiny.INFERENCES[mode])(TEXT)
    assert links(doc) == LINKS
    assert [ent.label_ for ent in doc.ents] == ["FAC", "ORG", "ORG"]
    assert [ent._.kb_name for ent in doc.ents] == ["Café Lumo", None, "Norvik Bank"]
    assert all(type(ent._.kb_score) is float and 0.5 < ent._.kb_score < 1 for ent in doc.ents)
    cafe = doc.ents[0]
    assert cafe._.kb_candidates[0] == {"id": "E3", "name": "Café Lumo", "score": cafe._.kb_score}
    assert doc[:1]._.kb_name is doc[:1]._.kb_score is doc[:1]._.kb_candidates is None


def test_without_learned_types_the_label_is_the_entitys_type_or_entity(nlp, linker):
    linker.agent.set_labels([])
    assert [ent.label_ for ent in nlp(TEXT).ents] == ["ENTITY", "ENTITY", "company"]


@pytest.mark.parametrize(("top_k", "length"), [(0, 0), (1, 1), (9, 5)])
def test_top_k_keeps_the_best_candidates(load, top_k, length):
    nlp = load(top_k=top_k)
    for number in range(3):
        nlp.get_pipe("he2eel").kb.add(f"N{number}", name="Norvik")
    (ent,) = nlp(tiny.gold_doc(nlp, "[Norvik|] gave no comment.")).ents
    scores = [candidate["score"] for candidate in ent._.kb_candidates]
    assert len(scores) == length
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) < 1


def test_a_link_below_the_threshold_becomes_nil_and_keeps_its_candidates(load):
    cafe = load(threshold=1)(TEXT).ents[0]
    assert (cafe.kb_id_, cafe._.kb_name) == ("NIL", None)
    assert cafe._.kb_score < 0.5 < cafe._.kb_candidates[0]["score"]


@pytest.mark.parametrize(("threshold", "kb_id"), [("auto", "NIL"), (0, "E3")])
def test_the_threshold_is_the_models_own_unless_it_is_set_even_to_zero(load, threshold, kb_id):
    nlp = load(threshold=threshold)
    linker = nlp.get_pipe("he2eel")
    linker.tuning = type(linker.tuning)(threshold=1.0)
    assert nlp(TEXT).ents[0].kb_id_ == kb_id


def test_keep_nil_drops_our_own_unlinked_mentions_only(load):
    nlp = load(keep_nil=False)
    assert links(nlp(TEXT)) == [LINKS[0], LINKS[2]]
    assert links(nlp(tiny.gold_doc(nlp, "[Zorblat||ORG] rose."))) == [("Zorblat", "NIL")]


@pytest.mark.parametrize("reread", [False, True])
@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({"inference": "pipeline", "max_rounds": 3}, 1),
        ({"max_rounds": 1}, 1),
        ({"max_rounds": 3}, 3),
        ({"max_rounds": "auto"}, 2),
        ({"max_rounds": "exact"}, 4),
    ],
)
def test_max_rounds_limits_the_rounds_and_the_encodings_of_a_window(
    untrained, settings, rounds, reread
):
    def sure_of_one(module, inputs, logits):
        """Of the first open mention's first candidate. Each other is a close call."""
        scored.append(1)
        return 20 * (torch.arange(len(logits), device=logits.device) == 0).float()

    linker, encoded, scored = untrained.get_pipe("he2eel"), [], []
    linker.configure(mentions="given", **settings)
    linker.agent.architecture = replace(linker.agent.architecture, reread=reread)
    linker.agent.encoder.register_forward_hook(lambda *_: encoded.append(1))
    linker.agent.low_level.discriminator.register_forward_hook(sure_of_one)
    doc = untrained(tiny.gold_doc(untrained, "[Norvik|] rose. " * 4))
    assert len(scored) == rounds
    if settings["max_rounds"] == "exact":
        assert len(encoded) == 5  # The last one finds nothing more.
    else:
        assert len(encoded) == (rounds if reread else 1)
    assert [bool(ent.kb_id_) for ent in doc.ents] == [True] * 4


def test_given_mentions_are_the_only_ones_linked(load):
    nlp = load(mentions="given")
    assert not nlp(TEXT).ents
    doc = nlp(tiny.gold_doc(nlp, "We met [Café Lumo||SHOP]. Then Norvik Bank rose."))
    assert [(ent.text, ent.label_, ent.kb_id_) for ent in doc.ents] == [("Café Lumo", "SHOP", "E3")]


@pytest.mark.parametrize("mode", tiny.INFERENCES)
def test_a_given_mention_may_be_longer_than_a_window_or_only_white_space(load, mode):
    nlp = load(mentions="given", **tiny.INFERENCES[mode])
    doc = nlp(tiny.gold_doc(nlp, f"[{'rose ' * 60}Bank||X] [\n||Y]"))
    assert [(len(ent), ent.label_, bool(ent.kb_id_)) for ent in doc.ents] == [
        (61, "X", True),
        (1, "Y", False),
    ]


@pytest.mark.parametrize(("overwrite", "first"), [(False, "Bank Tower"), (True, "Norvik Bank")])
def test_overwrite_decides_an_overlap_and_the_date_survives(load, overwrite, first):
    nlp = load(overwrite=overwrite)
    doc = nlp(tiny.gold_doc(nlp, TOWER))
    *_, kept, date = doc.ents
    assert (kept.text, kept.label_) == (first, "ORG" if overwrite else "FAC")
    assert kept.kb_id_
    assert (date.text, date.label_, date.kb_id_) == ("Monday", "DATE", "")
    if overwrite:
        assert len(doc.ents) == 2
        assert (doc[2].ent_iob_, doc[2].ent_type_) == ("O", "")


@pytest.mark.parametrize("kb_id", ["E2", "not in this KB"])
def test_an_upstream_entity_keeps_its_label_link_and_id(nlp, kb_id):
    doc = nlp.make_doc("Norvik Bank rose. We met Café Lumo.")
    doc.ents = [Span(doc, 0, 2, "X", kb_id=kb_id, span_id="a"), Span(doc, 6, 8, "Y", span_id="b")]
    found = [(ent.label_, ent.kb_id_, ent.id_) for ent in nlp(doc).ents]
    assert found == [("X", kb_id, "a"), ("Y", "E3", "b")]


@pytest.mark.parametrize("mentions", ["detect", "given"])
def test_overwrite_replaces_an_upstream_link(load, mentions):
    nlp = load(overwrite=True, mentions=mentions)
    assert links(nlp(tiny.gold_doc(nlp, "[Norvik Bank|E3|X] rose."))) == [("Norvik Bank", "E1")]


@pytest.mark.parametrize("overwrite", [False, True])
def test_entities_with_a_discarded_label_are_left_alone(load, overwrite):
    nlp = load(labels_discard=["SKIP"], overwrite=overwrite)
    doc = nlp(tiny.gold_doc(nlp, "[Norvik Bank||SKIP] rose. We met [Café Lumo||DATE]."))
    assert links(doc) == [("Norvik Bank", ""), ("Café Lumo", "E3")]
    assert doc.ents[0]._.kb_score is None


def test_a_second_run_over_a_doc_changes_no_link(nlp):
    assert links(nlp(nlp(TEXT))) == LINKS


@pytest.mark.parametrize(
    ("capabilities", "use_bf16"),
    [
        (["avx2"], False),
        (["avx512_bf16"], False),
        (["avx512_bf16", "sse4a"], True),
        (["avx512_bf16", "amx_bf16"], True),
    ],
)
def test_auto_precision_is_bf16_only_where_fast(load, monkeypatch, capabilities, use_bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    linker = load(precision="auto", device="cpu").get_pipe("he2eel")
    assert linker.agent.encoder.use_bf16 == use_bf16


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)]
)
def test_the_encoder_computes_at_the_precision_that_is_set(load, precision, dtype):
    nlp, dtypes = load(precision=precision), set()
    for module in nlp.get_pipe("he2eel").agent.encoder.transformer.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, inputs, output: dtypes.add(output.dtype))
    assert links(nlp(TEXT)) == LINKS
    assert dtypes == {dtype}


def test_the_agent_sits_on_the_device_that_is_set(load, device):
    assert load().get_pipe("he2eel").agent.device.type == device
    assert load(device="auto").get_pipe("he2eel").agent.device.type == "cpu"


def test_a_gpu_pipeline_opens_on_a_machine_without_one(load, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        assert links(load(device="cuda")(TEXT)) == LINKS
