"""`he2eel benchmark` and `he2eel check-gpu`: what they report, never how fast."""

import json
import mmap
import time
from itertools import groupby

import pytest
import tiny
import torch
from pytest import approx

from spacy_he2eel.benchmark import device_check, invented, kb_size, length, training
from spacy_he2eel.benchmark.memory import with_peak_megabytes
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.learning import reinforcement
from spacy_he2eel.learning.gradients import add_gradients


@pytest.fixture
def data(tmp_path):
    return tiny.write_corpus(tmp_path / "dev.jsonl", tiny.sentences(12, seed=5))


@pytest.fixture
def benchmark(trained, data, device):
    def run(*arguments):
        options = ("--gpu-id", tiny.gpu_id(device))
        return json.loads(tiny.he2eel("benchmark", trained, data, *arguments, *options).stdout)

    return run


def test_each_contender_has_its_speed_and_the_f1_that_evaluate_gives(
    benchmark, trained, tmp_path, device
):
    data = tiny.write_corpus(tmp_path / "dev.jsonl", [*tiny.sentences(8, seed=5), "[it|E1] rained"])
    train = tiny.write_corpus(
        tmp_path / "train.jsonl", [*tiny.sentences(60, seed=6), "[Norvik. Bank|E1] rose."]
    )
    figures = benchmark("--part", "full-inference", "--train", train)["full-inference"]
    for mode in ("pipeline", "hierarchical"):
        scores = json.loads(tiny.he2eel("evaluate", trained, data, "--inference", mode).stdout)
        assert 50 < figures[mode]["f1"] == approx(100 * scores["link_f"], abs=0.01) != 100
        ratio = figures[mode]["words_per_second"] / figures["stock_spacy"]["words_per_second"]
        assert figures.get(f"{mode}_speed_over_stock") == (
            approx(ratio, rel=0.01) if figures["stock_device"] == device else None
        )
    assert figures["stock_spacy"]["f1"] > 30
    assert "f1" not in figures["bare_encoder"] and 0 < figures["dictionary"]["f1"] < 100
    ours, bare = figures["hierarchical"], figures["bare_encoder"]["seconds"]
    assert 0 < ours["seconds_outside_networks"] < ours["seconds"]
    assert figures["time_over_bare_encoder"] == approx(ours["seconds"] / bare, rel=0.01)
    lost = figures["exact"]["f1"] - figures["hierarchical"]["f1"]
    assert figures["f1_lost_to_rounds"] == approx(lost, abs=0.02)


def test_the_bare_pass_and_stock_spacy_can_have_another_encoder(benchmark, longformer, tmp_path):
    deep, depths = tiny.save_encoder(tmp_path / "deep", kind="bert", n_layers=2), []

    def note(module, *_):
        if type(module).__name__ == "BertEncoder":
            depths.append(len(module.layer))

    with torch.nn.modules.module.register_module_forward_hook(note):
        benchmark("--encoder", deep)
    assert [depth for depth, _ in groupby(depths)] == [1, 2, 1, 2]
    with pytest.raises(He2eelError, match="another vocabulary"):
        benchmark("--encoder", longformer)


def test_the_bare_encoder_trains_on_the_batches_that_each_stage_had(benchmark, monkeypatch):
    replayed, encode = [], training.encode_bare

    def spy(linker, mask):
        replayed.append((int(mask.sum()), torch.is_grad_enabled()))
        return encode(linker, mask)

    monkeypatch.setattr(training, "encode_bare", spy)
    monkeypatch.setattr(training, "timed", lambda work: (work(), 1.0))
    figures = benchmark("--part", "training")["training"]
    pieces = sum(stage["pieces_per_second"] for stage in figures.values())
    assert sum(count for count, _ in replayed) == approx(pieces, rel=0.001)
    assert all(learns for _, learns in replayed)


def test_peak_memory_counts_what_was_freed_again():
    def work():
        # Not from the allocator, which could hand out memory that the process holds already.
        with mmap.mmap(-1, 80_000_000, access=mmap.ACCESS_COPY) as block:
            for _ in range(80):
                block.write(b"x" * 1_000_000)
            time.sleep(0.3)
            return len(block)

    assert with_peak_megabytes(work) == (80_000_000, approx(80, abs=20))


def test_growth_is_measured_on_two_lengths_and_two_kbs(benchmark, trained, tmp_path, monkeypatch):
    for module in (length, kb_size):  # Five new processes would take a minute to import torch.
        monkeypatch.setattr(module, "in_new_process", lambda work, *arguments: work(*arguments))
    (tmp_path / "more.csv").write_text(tiny.ENTITIES + "E6,Berby\n", encoding="utf-8")
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", tmp_path / "more.csv")
    kbs = ("--part", "kb-size", "--kb", trained / "he2eel" / "kb", "--large-kb", tmp_path / "kb")
    with pytest.raises(He2eelError, match="kb index"):
        benchmark(*kbs)
    tiny.he2eel("kb", "index", tmp_path / "kb", "--model", trained)
    figures = benchmark("--part", "length", *kbs)
    short, long = (figures["length"][size]["words"] for size in ("short", "long"))
    assert long == approx(10 * short, abs=5)
    assert [figures["kb-size"][size]["entities"] for size in ("small", "large")] == [5, 6]


@pytest.fixture
def check_gpu(device, monkeypatch):
    if device == "cpu":  # A GPU gets the real shape.
        small = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 24}
        monkeypatch.setattr(invented, "SHAPE", {**invented.SHAPE, **small})
        monkeypatch.setattr(invented, "_N_ENTITIES", 30)
        monkeypatch.setattr(invented, "_MENTIONS_PER_TEXT", 6)
    return lambda: json.loads(tiny.he2eel("check-gpu", "--gpu-id", tiny.gpu_id(device)).stdout)


def test_the_device_check_passes(check_gpu):
    figures = check_gpu()
    assert len(figures["passed"]) == 7 and all(figures["passed"].values())
    assert {"detection", "reward_step", "algorithm_1_step"} <= figures["passed"].keys()
    assert figures["words_per_second_with_mentions_detected"]["hierarchical"] > 0


@pytest.mark.parametrize("wrong", ["high_level.output", "low_level.discriminator.output.3"])
def test_the_device_check_fails_where_weights_load_wrongly(check_gpu, monkeypatch, wrong):
    load = device_check._load

    def load_wrongly(*arguments):
        nlp = load(*arguments)
        nlp.get_pipe("he2eel").agent.get_submodule(wrong).bias.data -= 2
        return nlp

    monkeypatch.setattr(device_check, "_load", load_wrongly)
    with pytest.raises(He2eelError, match="saved_on_cpu, saved_on_device_fp32"):
        check_gpu()


def test_the_device_check_fails_where_nothing_is_proposed_or_learned(check_gpu, monkeypatch):
    def propose_nothing(agent):
        agent.high_level.lift.bias.data.fill_(-50)

    def only_decay(modules, losses, batch):
        return add_gradients(modules, losses, batch, weight=0)

    monkeypatch.setattr(invented, "_propose_whole_matches", propose_nothing)
    monkeypatch.setattr(reinforcement, "add_gradients", only_decay)
    with pytest.raises(He2eelError, match=r"failed: detection, algorithm_1_step\."):
        check_gpu()
