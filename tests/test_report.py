"""`he2eel evaluate --report`, and the scores by what training showed."""

import json
import re
from html import unescape
from pathlib import Path

import pytest
import tiny

from spacy_he2eel.errors import He2eelError

GOLD = [
    "We met [Café Lumo|E3].",
    "[Norvik Bank|E2] rose.",
    "We met [Norvik Shipping|NIL].",
    "[it|E4] rained",
    "We met Café [Lumo|E3].",
    "Then Norvik Shipping rose.",
    "[Zorblat|E5] rose.",
]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(trained, device):
    def run(texts, *arguments):
        data = tiny.write_corpus(Path("gold.jsonl"), texts)
        options = ("--gpu-id", tiny.gpu_id(device))
        return json.loads(tiny.he2eel("evaluate", trained, data, *arguments, *options).stdout)

    return run


@pytest.fixture
def report(evaluate):
    def run(texts, *arguments):
        evaluate(texts, "--report", "new/errors.html", *arguments)
        return Path("new/errors.html").read_text(encoding="utf-8")

    return run


def shown(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def sections(page):
    """Each kind's groups of errors, as a reader sees them."""
    return {
        shown(part.split("</h2>")[0]): list(
            map(shown, re.findall(r"(?s)<details.*?</details>", part))
        )
        for part in re.split(r"<h2[^>]*>", page)[1:]
    }


def test_each_error_stands_under_its_kind_with_its_context_and_scores(report):
    found = sections(report(GOLD))
    assert list(found) == ["Missed mentions (2)", "Wrong mentions (3)", "Wrong entities (2)"]
    (not_found, other_bounds), (on_nil, too_long, spurious), (wrong, left_nil) = found.values()
    assert "it gold E4, predicted no mention Not found it rained" in not_found
    assert "found “Café Lumo” as E3" in other_bounds
    assert re.search(r"Given the gold bounds .*\d\.\d\d Café Lumo E3 \(gold\)", other_bounds)
    assert "gold NIL, predicted E2 Gold is NIL We met Norvik Shipping." in on_nil
    assert "gold has “Lumo” as E3" in too_long
    assert "No mention in gold Then Norvik Shipping rose." in spurious
    assert re.search(r"gold E2, predicted E1 .* (0\.[5-9]\d|1\.00) Norvik Bank E1", wrong)
    assert "gold E5, predicted NIL" in left_nil


def test_a_repeated_error_comes_first_with_every_context(report):
    texts = ["We met [Café Lumo|E1].", "[Norvik Bank|E2] rose.", "We met [Norvik Bank|E2]."]
    repeated, single = sections(report(texts))["Wrong entities (3)"]
    assert repeated.startswith("2 × Norvik Bank") and single.startswith("1 × Café Lumo")
    assert "Norvik Bank rose." in repeated and "We met Norvik Bank." in repeated


def test_the_cause_is_named_beside_other_components_and_settings(load, device):
    nlp = load(keep_nil=False, labels_discard=["GIVEN"])
    ruler = nlp.add_pipe("entity_ruler", first=True)
    ruler.add_patterns([{"label": "GIVEN", "pattern": "Norvik Bank"}])
    nlp.to_disk("model")
    gold = ["[Zorblat|E5] rose.", "We met [Café Lumo|E99].", "[Norvik Bank|E1] rose."]
    data = tiny.write_corpus(Path("gold.jsonl"), gold)
    with pytest.warns(UserWarning, match="not in the KB"):
        tiny.he2eel(
            "evaluate", "model", data, "--report", "a.html", "--gpu-id", tiny.gpu_id(device)
        )
    found = sections(Path("a.html").read_text(encoding="utf-8"))
    (hidden, absent), (left_alone,) = found["Wrong entities (2)"], found["Missed mentions (1)"]
    assert "gold E5, predicted NIL" in hidden
    assert "Gold is not in the KB" in absent
    assert "Given the gold bounds" in left_alone


def test_the_threshold_is_blamed_only_where_gold_led(load):
    (nlp := load(threshold=1)).to_disk("model")
    first, second, *_ = nlp("Norvik raised its mortgage rates.").ents[0]._.kb_candidates
    gold = [f"[Norvik|{option['id']}] raised its mortgage rates." for option in (first, second)]
    tiny.he2eel("evaluate", "model", tiny.write_corpus(Path("a.jsonl"), gold), "--report", "a.html")
    led, lost = sections(Path("a.html").read_text(encoding="utf-8"))["Wrong entities (2)"]
    assert "Below the threshold" in led and "Another candidate won" in lost


def test_asking_for_a_report_changes_no_score(evaluate):
    assert evaluate(GOLD, "--report", "errors.html") == evaluate(GOLD)


def test_text_names_and_ids_stay_text(report):
    tag = "<script>alert(1)</script>"
    Path("kb.csv").write_text(f"id,name,aliases\n{tag},{tag}x,Café Lumo\n", encoding="utf-8")
    page = report([f"We met [Café Lumo|NIL]. {tag}", f"[it|{tag}] rained"], "--kb", "kb.csv")
    assert tag not in page
    assert f"predicted {tag}" in shown(page) and f"Lumo. {tag}" in shown(page)


def test_scores_split_by_the_training_text(evaluate, report):
    tiny.write_corpus(Path("train.jsonl"), ["[Lumo|E3] and [Norvik|E1]"])
    gold = ["We met [Café Lumo|E3].", "[Norvik Bank|E2] rose.", "[Norvik Shipping|E2] rose."]
    assert "unseen_f" not in evaluate(gold)
    scores = evaluate(gold, "--train", "train.jsonl")
    assert (scores["seen_f"], scores["unseen_f"]) == pytest.approx((2 / 3, 2 / 3))
    page = shown(report(gold, "--train", "train.jsonl"))
    assert "Entity seen in training1 50.0100.066.7" in page
    assert "Entity unseen in training2 100.050.066.7" in page


def test_the_text_that_the_kb_counted_stands_in_for_the_training_text(evaluate, table):
    train = tiny.write_corpus(Path("train.jsonl"), ["[Lumo|E3]"])
    tiny.he2eel("kb", "build", "kb", "--entities", table, "--corpus", train)
    scores = evaluate(["We met [Café Lumo|E3].", "[it|E2] rained"], "--kb", "kb")
    assert (scores["seen_f"], scores["unseen_f"]) == (1, 0)
    assert "unseen_f" not in evaluate(["We met [Café Lumo|E3]."], "--kb", "kb")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--report", "gold.jsonl"), "overwritten"),
        (("--report", "a", "--output", "a"), "overwritten"),
        (("--report", "."), "is a folder"),
        (("--train", "absent.jsonl"), "does not exist"),
    ],
)
def test_a_bad_path_is_refused(evaluate, arguments, message):
    with pytest.raises(He2eelError, match=message):
        evaluate(GOLD, *arguments)
