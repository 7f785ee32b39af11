"""`he2eel fine-tune`: from a table and labelled text to a pipeline. The guide runs it in full."""

import json
from pathlib import Path

import pytest
import spacy
import tiny
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.training.fine_tuning import CONFIG

TABLE = "key;title\nE1;Norvik Bank\nE2;Norvik Shipping\n"
COLUMNS = ("--column", "id=key", "--column", "name=title")
TEXTS = [
    *(f"[The Big N|E1] raised its rates {n} times." for n in range(4)),
    "[Norvik Bank|E1] lent money to [Tankers United|E2].",
]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write("firms.csv", TABLE)
    tiny.write_corpus(Path("a.jsonl"), TEXTS)


def fine_tune(*arguments, labelled="a.jsonl"):
    stages = ("--stages.supervised.epochs", 1, "--stages.rl.epochs", 0)
    brief = (*stages, "--stages.revision.epochs", 0)
    command = ("fine-tune", labelled, "--kb", "firms.csv", "--output", "out", *COLUMNS)
    return json.loads(tiny.he2eel(*command, *brief, *arguments).stdout)


def test_the_installed_config_is_the_projects():
    assert CONFIG.read_bytes() == (tiny.CONFIGS / CONFIG.name).read_bytes()


@pytest.mark.usefixtures("starter_encoder")
def test_it_learns_from_four_fifths_scores_the_rest_and_resumes_only_on_the_same_files():
    tiny.write_corpus(Path("a.jsonl"), [TEXTS[0].replace("E1", "E7"), *TEXTS[1:]])
    with pytest.warns(UserWarning) as warned:
        with pytest.raises(He2eelError, match="no setting"):  # What it leaves is in no one's way.
            fine_tune("--stages.rl.epoch", 3)
        scores = fine_tune()
    places = {str(w.message).split(" at ")[-1] for w in warned if "E7" in str(w.message)}
    assert places == {"a.jsonl, line 1"}
    linker = spacy.load("out/model-best").get_pipe("he2eel")
    assert linker.tuning.threshold == 0.35  # The starter's: two links cannot choose a better one.
    kb = linker.kb
    assert [c.entity_ for c in kb.get_alias_candidates("The Big N")] == ["E1"]
    assert not kb.get_alias_candidates("Tankers United") and Path("firms.csv").read_text() == TABLE
    # Of the two held-out links, only the first has an alias.
    assert scores["dictionary"] == scores["starter"] == pytest.approx(2 / 3, abs=1e-3)
    measured = json.loads(tiny.he2eel("evaluate", "out/model-best", "out/data/dev.spacy").stdout)
    assert scores["fine_tuned"] == round(measured["link_f"], 4)
    assert "Tankers United" in Path("out/errors.html").read_text(encoding="utf-8")

    weights = Path("out/model-best/he2eel/agent.safetensors")
    written = weights.stat().st_mtime_ns
    with pytest.raises(He2eelError, match="earlier run"):
        fine_tune()
    with pytest.raises(He2eelError, match="Did you mean out/model-best"):
        tiny.he2eel("link", "a.jsonl", "--model", "out")
    Path("a.jsonl").touch()
    assert fine_tune("--resume") == scores and weights.stat().st_mtime_ns == written
    tiny.write_corpus(Path("a.jsonl"), TEXTS[::-1] * 2)
    with pytest.raises(He2eelError, match="other data"):
        fine_tune("--resume")


@pytest.mark.filterwarnings("ignore:.*not in the KB")
@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (TEXTS[:4], "4 different texts"),
        ([text.replace("|E", "|Q") for text in TEXTS], "None of the training texts"),
        ([*TEXTS[:4], "It rained."], "None of the held-out texts"),
    ],
)
def test_labels_that_cannot_teach_or_judge_are_refused_before_anything_is_written(texts, cause):
    tiny.write_corpus(Path("a.jsonl"), texts)
    with pytest.raises(He2eelError, match=cause):
        fine_tune()
    assert not Path("out").exists()


@pytest.mark.parametrize("labelled", ["a.jsonl", "out/data/train.spacy"])
def test_it_overwrites_neither_its_input_nor_the_users_own_data(labelled):
    Path("out/data").mkdir(parents=True)
    theirs = tiny.write_corpus(Path("out/data/train.spacy"), TEXTS)
    before = theirs.read_bytes()
    with pytest.raises(He2eelError, match="overwritten"):
        fine_tune(labelled=labelled)
    assert theirs.read_bytes() == before and list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("wrong", [["--resum"], ["--model", "x"], ["--model=x.y"]])
def test_an_unknown_option_is_named(wrong):
    result = CliRunner().invoke(app, ["fine-tune", "a.jsonl", "--kb=a", "--output=out", *wrong])
    assert result.exit_code == 2 and f"{wrong[0][:7]} is no option" in result.output
