"""`he2eel fine-tune`: from a table and labelled text to a pipeline. The guide runs it in full."""

import json
import re
from pathlib import Path
from random import Random

import pytest
import spacy
import srsly
import tiny
from spacy.tokens import DocBin
from spacy.training import Example
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference.decisions import Calibration
from spacy_he2eel.kb import indexing
from spacy_he2eel.training import tuning
from spacy_he2eel.training.fine_tuning import CONFIG
from spacy_he2eel.training.run import Run
from spacy_he2eel.training.trial import Verdict, split

WEIGHTS = "model-best/he2eel/agent.safetensors"
TABLE = "key;title\nE1;Norvik Bank\nE2;Norvik Shipping\n"
COLUMNS = ("--column", "id=key", "--column", "name=title")
TEXTS = [
    *(f"[The Big N|E1] raised its rates {n} times." for n in range(4)),
    "Zebulon owes [Quaxworth|NIL] and [Tankers United|E2] money.",
]
# Enough for a trial. Each has a name of its own, which shows where that text has been.
MANY = [f"We met [Norvik Bank|E1]. [Firm{n}x|E2] rose. Zebulon sang." for n in range(25)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write("firms.csv", TABLE)
    tiny.write_corpus(Path("a.jsonl"), TEXTS)


@pytest.fixture
def fine_tune(trained):
    def run(*arguments, labelled="a.jsonl", output="out"):
        brief = ("--stages.supervised.epochs", 1, "--stages.rl.epochs", 0)
        brief += ("--stages.revision.epochs", 0, "--components.he2eel.pretrained", trained)
        command = ("fine-tune", labelled, "--kb", "firms.csv", "--output", output, *COLUMNS)
        return json.loads(tiny.he2eel(*command, *brief, *arguments).stdout)

    return run


def texts_in(path):
    return {doc.text for doc in DocBin().from_disk(path).get_docs(spacy.Vocab())}


def test_the_installed_config_is_the_projects():
    assert CONFIG.read_bytes() == (tiny.CONFIGS / CONFIG.name).read_bytes()


def test_a_large_table_is_indexed_once_and_its_copies_still_learn_the_texts(
    fine_tune, write, monkeypatch
):
    write("firms.csv", TABLE + "".join(f"X{n};Other {n}\n" for n in range(200)))
    tiny.write_corpus(Path("a.jsonl"), MANY)
    build, built = indexing.build_index, []
    monkeypatch.setattr(indexing, "build_index", lambda *a: built.append(a) or build(*a))
    assert fine_tune()["starter"] is not None
    (match,) = spacy.load("out/model-best").get_pipe("he2eel").match(["Firm7x"])
    assert match["kb_id"] == "E2" and len(built) == 1


def test_too_few_texts_get_no_scores_and_are_all_learned_and_resumed_only_unchanged(fine_tune):
    tiny.write_corpus(Path("a.jsonl"), [TEXTS[0].replace("E1", "E7"), *TEXTS[1:]])
    with pytest.warns(UserWarning) as warned:
        with pytest.raises(He2eelError, match="no setting"):  # What it leaves is in no one's way.
            fine_tune("--stages.rl.epoch", 3)
        printed = fine_tune()
    places = {str(w.message).split(" at ")[-1] for w in warned if "E7" in str(w.message)}
    assert places == {"a.jsonl, line 1"}
    nothing = dict.fromkeys(("dictionary", "starter", "fine_tuned", "gain_interval"))
    assert printed == {**nothing, "verdict": "too few to tell"}
    assert not Path("out/errors.html").exists() and Path("firms.csv").read_text() == TABLE
    linker = spacy.load("out/model-best").get_pipe("he2eel")
    assert linker.tuning.calibration == Calibration()
    kb = linker.kb
    for alias, ids in {"The Big N": ["E1"], "Tankers United": ["E2"], "Quaxworth": []}.items():
        assert [candidate.entity_ for candidate in kb.get_alias_candidates(alias)] == ids
    for file in Path("out").glob("model-*/**/*"):
        if file.is_file() and "kb" not in file.parts:
            assert not re.search(rb"(?i)zebulon|quaxworth", file.read_bytes()), file

    written = (Path("out") / WEIGHTS).stat().st_mtime_ns
    with pytest.raises(He2eelError, match="earlier run"):
        fine_tune()
    with pytest.raises(He2eelError, match="Did you mean out/model-best"):
        tiny.he2eel("link", "a.jsonl", "--model", "out")
    Path("a.jsonl").touch()
    assert fine_tune("--resume") == printed
    assert (Path("out") / WEIGHTS).stat().st_mtime_ns == written
    with pytest.raises(He2eelError, match="another config"):
        fine_tune("--resume", "--stages.supervised.learn_rate", 0.1)
    tiny.write_corpus(Path("a.jsonl"), TEXTS[::-1] * 2)
    with pytest.raises(He2eelError, match="other data"):
        fine_tune("--resume")


def test_the_verdict_is_of_texts_that_chose_nothing_and_every_phase_resumes(fine_tune, monkeypatch):
    monkeypatch.setattr(tuning, "_LINKS_FOR_A_THRESHOLD", 0)  # Or so few would not choose one.
    tiny.write_corpus(Path("a.jsonl"), MANY)
    printed = fine_tune()
    low, high = printed["gain_interval"]
    assert low <= round(printed["fine_tuned"] - printed["starter"], 4) <= high
    # The held-out texts' own names are in no dictionary, and the other half of their links is.
    assert printed["dictionary"] == pytest.approx(2 / 3, abs=1e-3)
    learned, held_out = (texts_in(f"out/data/trial/{name}.spacy") for name in ("train", "dev"))
    assert (len(learned), len(held_out), len(learned | held_out)) == (15, 10, 25)
    shown = set(re.findall(r"Firm\d+x", Path("out/errors.html").read_text(encoding="utf-8")))
    assert shown and shown <= set(re.findall(r"Firm\d+x", " ".join(held_out)))
    linker = spacy.load("out/model-best").get_pipe("he2eel")
    assert all(linker.kb.get_alias_candidates(f"Firm{n}x") for n in range(25))
    for path in Path("out").rglob("*"):
        if path.suffix in (".spacy", ".html") or path.parent.name == "data":
            assert path.stat().st_mode & 0o077 == 0, path
    umasked = Path("firms.csv").stat().st_mode
    assert {p.stat().st_mode for p in Path("out/model-best/he2eel").glob("*.*")} == {umasked}

    # Again, but it is stopped after each step, and the held-out texts choose a ruinous threshold.
    finish_step = Run.finish_step

    def finish_and_stop(*arguments):
        finish_step(*arguments)
        raise InterruptedError

    monkeypatch.setattr(Run, "finish_step", finish_and_stop)
    monkeypatch.setattr(tuning, "fit_scores", lambda _: (1.0, Calibration()))
    for _ in range(4):  # An epoch and the tuning, of the trial and of the run on all.
        with pytest.raises(InterruptedError):
            fine_tune("--resume", output="again")
    assert fine_tune("--resume", output="again") == printed
    assert spacy.load("again/model-best").get_pipe("he2eel").tuning.threshold == 1


def test_training_on_all_takes_the_trials_best_epoch_and_a_reviser_that_did_no_harm(fine_tune):
    tiny.write_corpus(Path("a.jsonl"), MANY)
    ruinous = ("--stages.rl.epochs", 1, "--stages.rl.steps_per_epoch", 3)
    idle = ("--stages.revision.epochs", 1, "--stages.revision.learn_rate", 0)
    fine_tune(*ruinous, *idle, "--stages.rl.learn_rate", 5, "--stages.rl.encoder_learn_rate", 5)
    assert [row["stage"] for row in srsly.read_jsonl("out/log.jsonl")] == ["supervised", "tuning"]
    nlp = spacy.load("out/model-best")
    assert ("Norvik Bank", "E1") in tiny.links(nlp("We met Norvik Bank."))
    assert nlp.get_pipe("he2eel").agent.low_level.reviser is not None


def verdict_of(before, after):
    """Each is a row for each text, which says of each of its links whether that was made."""
    nlp = spacy.blank("xx")

    def examples(rows):
        for number, row in enumerate(rows):
            marked = (" ".join("[a|E1]" if x else "a" for x in r) for r in (row, [1] * len(row)))
            yield Example(*(tiny.gold_doc(nlp, f"{text} {number}") for text in marked))

    return Verdict.of(0, list(examples(before)), list(examples(after)))


def test_a_gain_counts_only_if_it_is_spread_over_texts():
    spread = [[1, 0, 0]] * 5 + [[1, 1, 0]] * 5, [[1, 1, 1]] * 10
    assert verdict_of(*spread).verdict == "better"
    assert verdict_of(*spread[::-1]).verdict == "worse"
    in_one = verdict_of([[1]] * 9 + [[0] * 15], [[1]] * 9 + [[1] * 15])
    assert in_one.fine_tuned > in_one.starter + 0.4 and in_one.verdict == "too few to tell"


def test_two_models_that_are_as_good_seldom_get_a_verdict():
    rng = Random(0)

    def made():
        chances = [rng.random() for _ in range(10)]
        return [[rng.random() < chance for _ in range(3)] for chance in chances]

    verdicts = [verdict_of(made(), made()).verdict for _ in range(20)]
    assert verdicts.count("too few to tell") >= 17


def test_no_copy_of_a_learned_text_is_held_out_nor_one_that_the_kb_was_built_from():
    nlp = spacy.blank("xx")
    docs = [tiny.gold_doc(nlp, text) for text in (*MANY, *map(str.upper, MANY))]
    rest, held_out = split(docs, lambda doc: "Firm1" in doc.text)
    learned, unseen = ({doc.text.lower() for doc in part} for part in (rest, held_out))
    assert len(unseen) == 10 and learned.isdisjoint(unseen) and "firm1" not in " ".join(unseen)


@pytest.mark.filterwarnings("ignore:.*not in the KB")
def test_labels_that_cannot_teach_are_refused_before_anything_is_written(fine_tune):
    tiny.write_corpus(Path("a.jsonl"), [text.replace("|E", "|Q") for text in TEXTS])
    with pytest.raises(He2eelError, match="None of the texts"):
        fine_tune()
    assert not Path("out").exists()


@pytest.mark.parametrize("labelled", ["a.jsonl", "out/data/train.spacy"])
def test_it_overwrites_neither_its_input_nor_the_users_own_data(fine_tune, labelled):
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
