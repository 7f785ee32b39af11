"""The scripts of the `reproduce` workflow, on the tiny world."""

import gzip
import importlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import mishaps
import numpy as np
import pytest
import srsly
import tiny

ROOT = Path(__file__).parent.parent
SETS = ("rss500", "oke15", "oke16", "derczynski")


def script(name, *arguments):
    """In a fork, since a new interpreter would spend longer on its imports than on the script."""
    path = ROOT / f"experiments/{name}.py"

    def work():
        sys.argv, sys.path[:0] = [str(path), *map(str, arguments)], [str(path.parent)]
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as ending:
            assert not ending.code

    assert mishaps.outcome(mishaps.start(work)) == mishaps.DONE


def carry_on(folder, *methods):
    places = (folder / "model-best", folder, folder / "results/plain")
    options = ("--minutes", 0.005, "--seeds", 1, "--exact")
    script("reproduce/carry_on", *places, *methods, *options)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    checkpoint, results = (
        shutil.copytree(run / "model-best", folder / "model-best"),
        folder / "results",
    )
    for role in ("train", "dev"):
        shutil.copy(run.parent / f"{role}.spacy", folder)
    sets = [folder / f"{name}.jsonl" for name in SETS]
    for seed, path in enumerate(sets, 2):
        srsly.write_jsonl(path, map(tiny.record, tiny.sentences(8, seed=seed)))

    retries = ("no-actor", "on-policy", "expected-reward", "mixed", "no-reward")
    carry_on(folder, "checkpoint", "control", "rl", *retries)
    script("reproduce/diagnose", checkpoint, folder, results / "diagnosis", "--windows", 4)
    sizes = ("--steps", 4, "--windows", 4)
    script("reproduce/critics", checkpoint, folder, results / "critics", *sizes)
    script("reproduce/out_of_domain", folder / "model-rl", folder, results / "plain", *sets)
    script(
        "benchmarks/recall",
        folder / "model-rl",
        *sets,
        "--output",
        results / "recall.json",
    )
    for arm in ("pretrained", "new-seeds"):
        shutil.copytree(results / "plain", results / arm)
    script("reproduce/report", results)
    return folder


def cells(folder, start):
    lines = (folder / "results/tables.md").read_text(encoding="utf-8").splitlines()
    return next(line for line in lines if line.startswith(start)).strip("| ").split(" | ")


def test_the_tables_agree_with_the_commands(folder):
    def evaluate(data):
        return json.loads(tiny.he2eel("evaluate", folder / "model-rl", folder / data).stdout)

    scores = evaluate("dev.spacy")
    expected = [f"{100 * scores[key]:.2f}" for key in ("link_f", "mention_f", "disambiguation_acc")]
    assert cells(folder, "| No | After RL |")[4] == " / ".join(expected)
    assert cells(folder, "| he2eel |")[2] == f"{100 * evaluate('oke15.jsonl')['link_f']:.1f}"
    kb, data, dev = (folder / name for name in ("model-rl/he2eel/kb", "oke15.jsonl", "dev.spacy"))
    baseline = json.loads(tiny.he2eel("baseline", kb, data, "--dev", dev).stdout)
    assert cells(folder, "| Dictionary")[2] == f"{100 * baseline['data']['f1']:.1f}"
    assert (folder / "results/critics.png").read_bytes().startswith(b"\x89PNG")


def test_eq_8_starts_nearer_to_the_return_than_a_new_network(folder):
    paper, network = (
        srsly.read_json(folder / f"results/critics/{critic}-with.json")["curve"]
        for critic in ("paper", "network")
    )
    assert [point["step"] for point in paper] == [0, 1, 2, 3, 4]
    assert paper[0]["reward"] == network[0]["reward"]
    assert sum(paper[0]["value_error"]) < sum(network[0]["value_error"])


def test_a_result_is_made_again_only_for_another_checkpoint(folder):
    results = [folder / f"results/plain/{name}-0.json" for name in ("checkpoint", "control")]
    stale = srsly.read_json(results[0])
    stale["recipe"][0] = "another"
    srsly.write_json(results[0], stale)
    before = [path.read_bytes() for path in results]
    carry_on(folder, "checkpoint", "control")
    assert [path.read_bytes() == old for path, old in zip(results, before, strict=True)] == [
        False,
        True,
    ]


def test_pretraining_does_not_find_its_own_anchors_in_the_kb(tmp_path):
    spans = [{"start": at, "end": at + 1, "kb_id": id} for at, id in ((0, "A"), (2, "B"), (4, "B"))]
    srsly.write_gzip_jsonl(tmp_path / "texts.gz", [{"text": "a b b", "spans": spans}])
    table = "alias\tid\tcount\na\tA\t1\nb\tB\t5\na\tB\t1\n"
    (tmp_path / "aliases.gz").write_bytes(gzip.compress(table.encode()))
    sources = (tmp_path / "texts.gz", tmp_path / "aliases.gz")
    script("reproduce/sample_paragraphs", *sources, tmp_path)
    rows = (tmp_path / "pretrain-aliases.tsv").read_text(encoding="utf-8").splitlines()
    assert rows[1:] == ["b\tB\t3", "a\tB\t1"]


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
