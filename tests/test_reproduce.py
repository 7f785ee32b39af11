"""The scripts of the `reproduce` workflow, on the tiny world."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import srsly
import tiny
from mishaps import run_script

ROOT = Path(__file__).parent.parent
SETS = ("rss500", "oke15", "oke16", "derczynski")
METHODS = ("control", "reward", "no-reward", "algorithm-1")


def carry_on(folder, *methods):
    places = (folder / "model-best", folder, folder / "results/rl")
    run_script("reproduce/carry_on", *places, *methods, "--minutes", 0.002, "--seeds", 1)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    checkpoint = shutil.copytree(run / "model-best", folder / "model-best")
    results = folder / "results"
    for role in ("train", "dev"):
        shutil.copy(run.parent / f"{role}.spacy", folder)
    sets = [folder / f"{name}.jsonl" for name in SETS]
    for seed, path in enumerate(sets, 2):
        # No model finds the names that are added, so each set has a score of its own.
        texts = [*tiny.sentences(8, seed=seed), *["it [rained|E1]"] * seed]
        srsly.write_jsonl(path, map(tiny.record, texts))

    carry_on(folder, "checkpoint", *METHODS)
    run_script("reproduce/inferences", checkpoint, folder, results)
    sizes = ("--steps", 4, "--windows", 4)
    run_script("reproduce/critics", checkpoint, folder, results / "critics", *sizes)
    run_script("reproduce/out_of_domain", checkpoint, folder, results, *sets)
    run_script("reproduce/report", results)
    return folder


def cells(results, start):
    lines = (results / "tables.md").read_text(encoding="utf-8").splitlines()
    line = next(line for line in lines if line.startswith(start))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_the_tables_agree_with_the_commands(folder):
    def f1(data, *options):
        printed = tiny.he2eel("evaluate", folder / "model-best", folder / data, *options).stdout
        return 100 * json.loads(printed)["link_f"]

    results = folder / "results"
    assert cells(results, "| he2eel |")[1:5] == [f"{f1(f'{name}.jsonl'):.1f}" for name in SETS]
    hierarchical = f"| {f1('dev.spacy'):.1f} | "
    assert hierarchical in (results / "tables.md").read_text(encoding="utf-8").split("##")[1]
    kb, data, dev = (folder / name for name in ("model-best/he2eel/kb", "oke15.jsonl", "dev.spacy"))
    baseline = json.loads(tiny.he2eel("baseline", kb, data, "--dev", dev).stdout)
    assert cells(results, "| Dictionary")[2] == f"{100 * baseline['data']['f1']:.1f}"
    assert (results / "critics.png").read_bytes().startswith(b"\x89PNG")


def test_each_method_trains_by_its_own_losses(folder):
    means = {m: srsly.read_json(folder / f"results/rl/{m}-0.json")["means"] for m in METHODS}
    assert means["reward"]["reward"] < 0 == means["no-reward"]["reward"]
    assert [m for m in METHODS if "actor" in means[m]] == ["algorithm-1"]
    assert [m for m in METHODS if "link" in means[m] and "reward" not in means[m]] == ["control"]


def test_each_arm_has_its_own_row_and_differences(folder, tmp_path):
    results = shutil.copytree(folder / "results", tmp_path / "results")

    documents = srsly.read_json(results / "rl/checkpoint-0.json")["counts"]

    def write(name, f1, **others):
        counts = [[[f1, 100]] * 3] * len(documents)
        srsly.write_json(results / f"{name}.json", {"counts": counts, **others})

    for method, f1s in zip(METHODS, [(50, 52), (60, 64), (55, 55), (40, 42)], strict=True):
        for seed, f1 in enumerate(f1s):
            write(f"rl/{method}-{seed}", f1, steps=f1)
    write("inference/pipeline", 70, seconds=10)
    write("inference/hierarchical", 73, seconds=12)
    run_script("reproduce/report", results)
    assert cells(results, "| Supervised")[1:] == [
        "51",
        "51.00",
        "50.00, 52.00",
        "",
        "−4.00 (−4.00 to −4.00)",
    ]
    assert cells(results, "| Reward")[2:] == [
        "62.00",
        "60.00, 64.00",
        "+11.00 (+11.00 to +11.00)",
        "+7.00 (+7.00 to +7.00)",
    ]
    assert cells(results, "| Algorithm 1")[4].startswith("−10.00")
    assert cells(results, "| 70.0 |") == ["70.0", "73.0", "+3.0 (+3.0 to +3.0)", "1.20"]


def test_eq_8_starts_nearer_to_the_return_than_a_new_network(folder):
    paper, network = (
        srsly.read_json(folder / f"results/critics/{critic}-with.json")["curve"]
        for critic in ("paper", "network")
    )
    assert [point["step"] for point in paper] == [0, 1, 2, 3, 4]
    assert paper[0]["reward"] == network[0]["reward"]
    assert sum(paper[0]["value_error"]) < sum(network[0]["value_error"])


def test_a_result_is_made_again_only_for_another_checkpoint(folder):
    results = [folder / f"results/rl/{name}-0.json" for name in ("checkpoint", "control")]
    stale = srsly.read_json(results[0])
    stale["recipe"][0] = "another"
    srsly.write_json(results[0], stale)
    before = [path.read_bytes() for path in results]
    carry_on(folder, "checkpoint", "control")
    assert [path.read_bytes() == old for path, old in zip(results, before, strict=True)] == [
        False,
        True,
    ]


@pytest.fixture
def significance(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/reproduce")
    return importlib.import_module("significance")


def test_the_bootstrap_pairs_documents(significance):
    right = np.random.default_rng(0).integers(0, 90, 200)
    theirs = np.stack([right, np.full(200, 100)], axis=1)[None, :, None]
    steady, lucky = theirs.copy(), theirs.copy()
    steady[..., 0] += 1
    lucky[0, right.argmin(), 0, 0] += 100
    assert significance.paired_difference(steady, theirs) == pytest.approx((1, 1, 1))
    difference, low, high = significance.paired_difference(lucky, theirs)
    assert (difference, low) == pytest.approx((0.5, 0))
    assert high > 1
