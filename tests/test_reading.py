"""A reader tells namesakes apart by the words around them, where the first pass cannot."""

from itertools import product

import pytest
import spacy
import srsly
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_gpu import simulated_gpus
from transformers import AutoModel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.training.run import Run

# A cue shares its pieces with a name, but is not the same word.
CUES = {"qqqq": "qqqqqqqqq", "zzzz": "zzzzzzzzz"}
FIRMS = ["".join(letters) for letters in product("ΩΨΔΣ", "αβγδ", "λμνξ")]
TABLE = "id,name,aliases\n" + "".join(f"{f}{t},{f} {t},{f}\n" for f in FIRMS for t in CUES)
WEIGHTS = "model-last/he2eel/agent.safetensors"


def news(firms, *, tells=True):
    return [
        f"{CUES[cue]} in [{firm}|{firm}{trade}] won."
        for firm, cue, trade in product(firms, CUES, CUES)
        if cue == trade or not tells
    ]


def write_config(folder, bert, **changes):
    """The first pass learns from texts whose cues say nothing."""
    reader = {"epochs": 2, "name": str(bert), "learn_rate": 0.003, "encoder_learn_rate": 0.003}
    settings = {f"stages.reader_pretrain.{key}": value for key, value in reader.items()}
    settings |= {"stages.rl.epochs": 0, "stages.supervised.epochs": 2}
    settings["components.he2eel.model.parts"] = []
    settings["stages.best.standard_errors"] = 1
    settings["paths.pretrain"] = str(tiny.write_corpus(folder / "cues.jsonl", news(FIRMS[:40]) * 3))
    return tiny.write_project(
        folder,
        encoder=bert,
        entities=TABLE,
        train=news(FIRMS[:20], tells=False),
        dev=news(FIRMS[40:52]),
        settings=settings | changes,
    )


@pytest.fixture(scope="module")
def reading(tmp_path_factory, bert, device):
    """The output folder of a run with a reader's stage."""
    folder = tmp_path_factory.mktemp("reading")
    tiny.train(write_config(folder, bert), folder / "out", device=device)
    return folder / "out"


@pytest.fixture(scope="module")
def nlp(reading):
    return tiny.load(reading / "model-best", threshold=0.0, top_k=50)


def share_right(nlp):
    gold = [tiny.gold_doc(nlp, marked) for marked in news(FIRMS[52:])]
    docs = nlp.pipe(doc.text for doc in gold)
    return sum(tiny.links(a) == tiny.links(b) for a, b in zip(docs, gold, strict=True)) / len(gold)


def test_it_links_entities_that_training_never_showed(nlp, reading):
    assert share_right(nlp) > 0.9
    assert share_right(tiny.load(reading / "model-best", inference="pipeline")) < 0.7
    last = [row for row in srsly.read_jsonl(reading / "log.jsonl") if "close_acc" in row][-1]
    assert last["reader_weight"] > 0 and last["close_acc"] > last["close_acc_unread"] + 0.2


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*news(FIRMS[52:]), "\n\n", "[(", "x" * 300]), max_size=12))
def test_scores_stay_chances_and_no_link_depends_on_the_batch(nlp, parts):
    text = " ".join(tiny.record(part)["text"] for part in parts)
    *_, doc = nlp.pipe(["zzzzzzzzz in Ωαλ won. " * 9, text])
    assert tiny.links(doc) == tiny.links(nlp(text))
    for ent in doc.ents:
        scores = [candidate["score"] for candidate in ent._.kb_candidates]
        assert scores == sorted(scores, reverse=True) and sum(scores) <= 1 + 1e-6


def test_a_link_from_upstream_is_not_read_again(nlp):
    marked = f"zzzzzzzzz in [{FIRMS[60]}|{FIRMS[60]}qqqq] won."
    assert tiny.links(nlp(tiny.gold_doc(nlp, marked))) == [(FIRMS[60], f"{FIRMS[60]}qqqq")]


def test_it_reads_on_a_gpu(reading):
    with simulated_gpus(1):
        assert share_right(tiny.load(reading / "model-best", device="cuda")) > 0.9


def test_it_is_trained_apart_and_taken_into_another_run(reading, tmp_path, bert):
    taken = {"epochs": 1, "name": str(reading / "model-best"), "learn_rate": 0}
    changes = {f"stages.reader.{key}": value for key, value in taken.items()}
    changes |= {"stages.reader.encoder_learn_rate": 0, "stages.reader_pretrain.epochs": 0}
    tiny.train(write_config(tmp_path, bert, **changes), tmp_path / "out")
    assert share_right(spacy.load(tmp_path / "out/model-best")) > 0.9


def test_a_stopped_run_ends_with_the_same_reader(reading, tmp_path, bert, monkeypatch, device):
    if device != "cpu":
        pytest.skip("A GPU's sums are not repeatable.")
    config, finish = write_config(tmp_path, bert), Run.finish_step

    def stop(run, name, epoch, *rest):
        finish(run, name, epoch, *rest)
        if (name, epoch) == ("reader_pretrain", 1):
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Run, "finish_step", stop)
        tiny.train(config, tmp_path / "out")
    tiny.train(config, tmp_path / "out", "--resume")
    assert (tmp_path / "out" / WEIGHTS).read_bytes() == (reading / WEIGHTS).read_bytes()


def test_text_with_no_namesake_is_an_error_before_any_training(tmp_path, bert):
    plain = tiny.write_corpus(tmp_path / "plain.jsonl", ["[Ωαλ qqqq|Ωαλqqqq] won."])
    with pytest.raises(He2eelError, match="has a namesake"):
        tiny.train(write_config(tmp_path, bert, **{"paths.pretrain": str(plain)}), tmp_path / "out")
    assert not (tmp_path / "out/model-last").exists()


def test_with_trained_layers_only_the_last_ones_learn(tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder", kind="bert", n_layers=2)
    changes = {"stages.reader_pretrain.trained_layers": 1, "stages.reader_pretrain.epochs": 1}
    changes["stages.supervised.epochs"] = 0
    tiny.train(write_config(tmp_path, encoder, **changes), tmp_path / "out")
    reader = tiny.load(tmp_path / "out/model-last").get_pipe("he2eel").agent.low_level.reader
    before = AutoModel.from_pretrained(encoder).state_dict()
    after = reader.encoder.transformer.state_dict()
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed and all(name.startswith("encoder.layer.1.") for name in changed)
