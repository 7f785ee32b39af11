"""`he2eel train` and `spacy train`."""

import json
import math
import re

import pytest
import spacy
import srsly
import tiny
from spacy.cli import app as spacy_app
from spacy.cli import fill_config
from spacy.cli.train import train as spacy_train
from spacy.schemas import ConfigSchemaTraining
from typer.testing import CliRunner

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.training import loop
from spacy_he2eel.training.plan import read_plan
from spacy_he2eel.training.stages import Stage

TEXTS = tiny.sentences(16, seed=0)


@pytest.fixture
def config(tmp_path, bert):
    settings = {"stages.supervised.epochs": 3, "stages.rl": {"epochs": 2, "steps_per_epoch": 2}}
    return tiny.write_project(
        tmp_path,
        encoder=bert,
        entities=tiny.ENTITIES,
        train=TEXTS,
        dev=TEXTS[:3],
        settings=settings,
    )


@pytest.fixture
def interrupt(config, tmp_path, monkeypatch, device):
    """Trains until the given epoch is done but not saved. Returns the output folder."""

    def train_until(name, number, *arguments):
        run_epoch = Stage.run_epoch

        def run_then_stop(stage, epoch, rng):
            figures = run_epoch(stage, epoch, rng)
            if (stage.name, epoch + 1) == (name, number):
                raise InterruptedError
            return figures

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(Stage, "run_epoch", run_then_stop)
            tiny.train(config, tmp_path / "broken", *arguments, device=device)
        return tmp_path / "broken"

    return train_until


def weights(folder):
    return tiny.load(folder, device="cpu").get_pipe("he2eel").agent.state_dict()


def epochs(log):
    return [(row["stage"], row["epoch"]) for row in log]


def test_the_log_has_losses_reward_and_dev_scores_for_each_epoch(run):
    log = list(srsly.read_jsonl(run / "log.jsonl"))
    supervised = [("supervised", epoch) for epoch in range(1, 5)]
    assert epochs(log) == [("pretrain", 1), *supervised, ("rl", 1), ("tuning", 1)]
    for row in log:
        assert {"seconds", "link_f", "mention_f", "disambiguation_acc", "threshold"} <= row.keys()
        assert {"seen_f", "calibration_error"} <= row.keys()
        assert all(math.isfinite(value) for name, value in row.items() if name != "stage")
    first, last, rl = log[1], log[-3], log[-2]
    for loss in ("loss_mention", "loss_link", "loss_vector", "loss_worth"):
        assert last[loss] < first[loss]
    assert rl["loss_reward"] < -0.15 and "loss_actor" not in rl and "loss_reward" not in last
    assert rl["link_f"] > 0.9


def test_algorithm_1_runs_where_it_is_named(config, trained, tmp_path, device):
    options = ["--stages.supervised.epochs=0", "--stages.rl.epochs=1"]
    options += ["--stages.rl.method=algorithm_1"]
    pretrained = ("--components.he2eel.pretrained", trained)
    rl, _ = tiny.train(config, tmp_path / "out", *pretrained, *options, device=device)
    assert {"reward", "entropy", "loss_actor", "loss_choice"} <= rl.keys()
    assert "loss_reward" not in rl and rl["link_f"] > 0.9


def test_each_kept_pipeline_scores_what_the_log_says(run, device):
    log = list(srsly.read_jsonl(run / "log.jsonl"))
    assert log[-1]["link_f"] >= max(row["link_f"] for row in log)
    for name, row in (("model-best", log[-1]), ("model-last", log[-2])):
        nlp = tiny.load(run / name, device=device)
        dev = list(spacy.training.Corpus(run.parent / "dev.spacy")(nlp))
        assert nlp.evaluate(dev)["link_f"] == pytest.approx(row["link_f"])
        assert nlp.meta["performance"]["link_f"] == pytest.approx(row["link_f"])
    assert {path.name for path in run.iterdir()} == {"model-best", "model-last", "log.jsonl"}


def test_spacys_own_files_keep_the_labels_and_no_word_of_the_texts(run):
    for name in ("model-best", "model-last"):
        strings = set(srsly.read_json(run / name / "vocab/strings.json"))
        assert {"FAC"} <= strings <= {"FAC", "ORG", "PERSON"}  # spaCy has the other two built in.


@pytest.mark.parametrize(("standard_errors", "kept"), [(0, 0.8), (1, 0.75)])
def test_a_later_epoch_may_be_best_within_the_noise_of_dev(
    config, tmp_path, monkeypatch, standard_errors, kept
):
    f1s = iter([0.8, 0.75, 0.1])
    monkeypatch.setattr(loop, "tune_scores", lambda *_: {"link_f": next(f1s)})
    monkeypatch.setattr(loop, "tune_rounds", lambda nlp, *_: nlp.meta["performance"])
    overrides = ("--stages.rl.epochs", 0, "--stages.best.standard_errors", standard_errors)
    config.write_text(config.read_text() + "\n[stages.best]\n")
    tiny.train(config, tmp_path / "out", *overrides)
    assert spacy.load(tmp_path / "out/model-best").meta["performance"]["link_f"] == kept


def test_a_worse_epoch_does_not_replace_the_best_pipeline(config, trained, tmp_path, device):
    # Fine-tuning at a rate of 0 changes nothing, and then a wild rate ruins the model.
    result = tiny.he2eel(
        *("train", config, "--output", tmp_path / "out", "--gpu-id", tiny.gpu_id(device)),
        *("--components.he2eel.pretrained", trained, "--stages.supervised.epochs", 1),
        *("--stages.supervised.learn_rate", 0, "--stages.supervised.encoder_learn_rate", 0),
        *(
            "--stages.rl.epochs",
            1,
            "--stages.rl.learn_rate",
            5,
            "--stages.rl.encoder_learn_rate",
            5,
        ),
    )
    good, ruined, final = srsly.read_jsonl(tmp_path / "out" / "log.jsonl")
    assert ruined["link_f"] < good["link_f"] == final["link_f"]
    assert json.loads(result.stdout) == pytest.approx(final)
    assert "supervised 1" in result.stderr
    start, best = weights(trained), weights(tmp_path / "out" / "model-best")
    assert all(best[name].equal(start[name]) for name in start)


def test_a_resumed_supervised_stage_ends_as_an_unbroken_one(config, interrupt, tmp_path, device):
    without_rl = ("--stages.rl.epochs", 0)
    unbroken = tiny.train(config, tmp_path / "unbroken", *without_rl, device=device)
    output = interrupt("supervised", 2, *without_rl)
    assert epochs(srsly.read_jsonl(output / "log.jsonl")) == [("supervised", 1)]
    resumed = tiny.train(config, output, "--resume", *without_rl, device=device)
    assert epochs(resumed) == epochs(unbroken)
    ours, theirs = weights(output / "model-last"), weights(tmp_path / "unbroken" / "model-last")
    tolerance = 0 if device == "cpu" else 1e-2  # CUDA adds gradients up in no fixed order.
    assert max((ours[name] - theirs[name]).abs().max() for name in ours) <= tolerance


@pytest.mark.parametrize("method", ["reward", "algorithm_1"])
def test_a_run_interrupted_in_rl_finishes_and_then_has_nothing_to_do(
    config, interrupt, device, method
):
    config.write_text(
        config.read_text().replace("[stages.rl]", f'[stages.rl]\nmethod = "{method}"')
    )
    output = interrupt("rl", 2)
    before = list(srsly.read_jsonl(output / "log.jsonl"))
    # As if it was killed between moving the old pipeline away and the new one in.
    (output / ".finished").mkdir()
    (output / "model-last").rename(output / ".finished" / "model-last")
    log = tiny.train(config, output, "--resume", device=device)
    assert log[: len(before)] == before
    assert epochs(log[len(before) :]) == [("rl", 2), ("tuning", 1)]
    (output / "log.jsonl").unlink()
    assert tiny.train(config, output, "--resume", device=device) == log


def test_resume_refuses_a_changed_config_kb_or_corpus(config, interrupt, tmp_path):
    output = interrupt("supervised", 2, "--resume")  # With nothing to resume, it starts afresh.
    with pytest.raises(He2eelError, match="another config or other data"):
        tiny.train(config, output, "--resume", "--stages.supervised.learn_rate", 0.5)
    (tmp_path / "entities.csv").write_text(tiny.ENTITIES + "E9,Norvik Air\n", encoding="utf-8")
    with pytest.raises(He2eelError, match="another config or other data"):
        tiny.train(config, output, "--resume")
    (tmp_path / "entities.csv").write_text(tiny.ENTITIES, encoding="utf-8")
    tiny.write_corpus(tmp_path / "train.spacy", TEXTS[1:])
    with pytest.raises(He2eelError, match="another config or other data"):
        tiny.train(config, output, "--resume")


def test_texts_per_epoch_walks_through_the_corpus(config, tmp_path, monkeypatch):
    slices, set_texts = [], Stage.set_texts

    def record(stage, texts):
        if texts:
            slices.append([labelled.text.chars for labelled in texts])
        set_texts(stage, texts)

    monkeypatch.setattr(Stage, "set_texts", record)
    options = ("--stages.supervised.texts_per_epoch", 6, "--stages.rl.epochs", 0)
    tiny.train(config, tmp_path / "output", *options)
    plain = [tiny.record(marked)["text"] for marked in TEXTS]
    assert slices == [plain[:6], plain[6:12], plain[12:] + plain[:2]]


def test_a_diverged_epoch_is_not_saved(config, tmp_path):
    with pytest.raises(He2eelError, match="diverged in supervised epoch 1"):
        tiny.train(config, tmp_path / "output", "--stages.supervised.learn_rate", 1e30)
    assert not list((tmp_path / "output").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--paths.train absent.spacy", r"absent\.spacy: no such file"),
        ("--paths.dev entities.csv", r"entities\.csv: cannot tell the format"),
        ("--paths.dev entities.csv --corpora.dev.@readers spacy.Corpus.v1", r"no \.spacy file"),
        ("--paths.dev null", r"--paths\.dev"),
        ("--paths.train damaged.spacy", r"damaged\.spacy is damaged"),
        ("--paths.train plain.spacy", "no labelled mentions"),
        ("--components.he2eel.kb bad.csv", r"bad\.csv, line 3"),
        ("--components.he2eel.top_k many", r"config\.cfg.*top_k"),
        ("--absent.setting 1", r"config\.cfg.*absent"),
        ("--stages.supervised.epoch 3", r"\[stages\.supervised\] has no setting 'epoch'"),
        ("--stages.supervised.epochs many", r"stages\.supervised\.epochs = 'many'"),
        ("--stages.rl.parallel_episodes 0", r"stages\.rl\.parallel_episodes = 0.*at least 1"),
        ("--stages.rl.max_episode_steps 3", 'only with stages.rl.method = "algorithm_1"'),
        ("--stages.rl.method ppo", r"stages\.rl\.method = 'ppo'.*'reward' or 'algorithm_1'"),
        ("--stages.noise.drop_gold 2", r"stages\.noise\.drop_gold = 2.*at most 1"),
        ("--stages.rl.epochs 0 --stages.supervised.epochs 0", "nothing to train"),
        ("--gpu-id 99", "--gpu-id is 99"),
    ],
)
def test_a_mistake_is_named(config, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "damaged.spacy").write_bytes((tmp_path / "train.spacy").read_bytes()[:50])
    (tmp_path / "bad.csv").write_text("id,name\nE1,Norvik Bank\nE1,Café Lumo\n", encoding="utf-8")
    tiny.write_corpus(tmp_path / "plain.spacy", ["it rained"])
    with pytest.raises(He2eelError, match=message):
        tiny.he2eel("train", config, "--output", "out", *arguments.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"my\.cfg does not exist"),
        ("[paths]\ntrain = null\nnonsense\n", r"my\.cfg.*line +3"),
        ("[training]\n", r"no \[stages\] section"),
        ("[stages]\n", r"no \[training\] section"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    if text is not None:
        (tmp_path / "my.cfg").write_text(text)
    with pytest.raises(He2eelError, match=message):
        tiny.train(tmp_path / "my.cfg", tmp_path / "out")


@pytest.mark.parametrize("path", sorted(tiny.CONFIGS.glob("*.cfg")), ids=lambda path: path.name)
def test_every_config_validates(path):
    overrides = {"paths.train": "train.spacy", "paths.dev": "dev.spacy", "paths.kb": "kb"}
    config = spacy.util.load_config(path, overrides=overrides)
    filled = spacy.util.load_model_from_config(config, auto_fill=True).config.interpolate()
    assert spacy.registry.resolve(filled["training"], schema=ConfigSchemaTraining)["optimizer"]
    assert set(spacy.registry.resolve(filled["corpora"])) >= {"train", "dev"}
    plan = read_plan(filled)
    assert plan.supervised.epochs and plan.rl.epochs
    assert (plan.rl.method == "algorithm_1") == (path.name == "paper.cfg")


def test_stock_spacy_debug_model_runs(bert, table, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "train.spacy", TEXTS)
    fill_config(tmp_path / "full.cfg", tiny.CONFIGS / "cpu.cfg", silent=True)
    options = ["--paths.train", corpus, "--paths.dev", corpus, "--paths.kb", table]
    options += ["--components.he2eel.model.name", bert, "--components.he2eel.precision", "fp32"]
    arguments = ["debug", "model", tmp_path / "full.cfg", "he2eel", *options]
    result = CliRunner().invoke(spacy_app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0 and "model looks good" in result.output


def test_stock_spacy_train_runs_the_supervised_stage(bert, table, tmp_path, device, capsys):
    overrides = {
        "paths.train": str(tiny.write_corpus(tmp_path / "train.spacy", tiny.sentences(96, seed=0))),
        "paths.dev": str(tiny.write_corpus(tmp_path / "dev.spacy", TEXTS)),
        "paths.kb": str(table),
        "components.he2eel.device": device,
        "components.he2eel.precision": "fp32",
        "components.he2eel.model.name": str(bert),
        "training.batcher.size": 100,
        "training.optimizer.learn_rate": 0.005,
        "training.max_epochs": 0,
        "training.max_steps": 61,
        "training.eval_frequency": 60,
    }
    spacy_train(tiny.CONFIGS / "cpu.cfg", tmp_path / "out", overrides=overrides)
    assert re.search(r"LOSS HE2EEL +LINK_F", capsys.readouterr().out)
    nlp = spacy.load(tmp_path / "out" / "model-best")
    assert nlp.meta["performance"]["link_f"] > 0.5
    assert tiny.links(nlp("We met Café Lumo.")) == [("Café Lumo", "E3")]


def test_training_reads_any_format_and_checks_the_data_first(config, tmp_path, write):
    texts = ["[Norvik Bank|E1] rose.", "[Zorblat|E2] met [Ora|E404] and [Yon|NIL]."]
    aida = (
        "-DOCSTART- (1 A)\nrain\n-DOCSTART- (2testa B)\nNORVIK\tB\t-\tE1\nBANK\tI\t-\tE1\nrose.\n"
    )
    train, dev = tiny.write_corpus(tmp_path / "train.jsonl", texts), write("all.tsv.gz", aida)
    tiny.he2eel(
        "kb",
        "build",
        tmp_path / "kb",
        "--entities",
        tmp_path / "entities.csv",
        "--corpus",
        write("dev.tsv", aida.partition("rain")[2].replace("testa", "")),
    )
    with pytest.warns(UserWarning, match="not in the KB"):
        result = tiny.he2eel(
            *(
                "train",
                config,
                "--output",
                tmp_path / "out",
                "--components.he2eel.kb",
                tmp_path / "kb",
            ),
            *("--paths.train", train, "--paths.dev", dev, "--corpora.dev.split", "dev"),
            *("--stages.supervised.epochs", 1, "--stages.rl.epochs", 0),
        )
    report = result.stderr.partition("Data check")[2].partition("supervised")[0]
    assert [line.strip() for line in report.strip().splitlines()] == [
        "train: 2 documents, 3 links",
        "links to ids not in the KB: 1, such as 'E404'",
        "candidate recall by alias: 33.3% (1 of 3)",
        "dev: 1 documents, 1 links",
        "links to ids not in the KB: 0",
        "candidate recall by alias: 100.0% (1 of 1)",
        "dev documents that are also in train: 1, such as 'NORVIK BANK rose.'. "
        "They flatter the scores",
        "dev documents that the KB was built from: 1. They flatter the scores",
    ]


def test_a_labelled_mention_across_a_blank_line_stops_no_stage(bert, tmp_path):
    texts = [f"We met [Norvik\n\nBank|E1] {n} times. [Café Lumo|E3] rose." for n in range(4)]
    config = tiny.write_project(
        tmp_path, encoder=bert, entities=tiny.ENTITIES, train=texts, dev=texts[:1], settings={}
    )
    log = tiny.train(config, tmp_path / "out")
    assert [row["stage"] for row in log] == ["supervised", "rl", "tuning"]
    assert all(row["loss_mention"] < 1000 for row in log[:2])
