"""`he2eel link` and `he2eel evaluate`."""

import json
import sys
from pathlib import Path

import pytest
import tiny

from spacy_he2eel.cli.main import main
from spacy_he2eel.errors import He2eelError

LINES = "We met Café Lumo.\r\n\r\nNorvik Bank rose.\n"
GOLD = ["We met [Café Lumo|E3].", "[Norvik Bank|E2] rose.", "[Zorblat|NIL] rose."]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_bytes(LINES.encode())


@pytest.fixture
def link(trained, device):
    def run(*arguments, stdin=None):
        options = ("--model", trained, "--gpu-id", tiny.gpu_id(device))
        printed = tiny.he2eel("link", *options, *arguments, stdin=stdin).stdout
        return [json.loads(line) for line in printed.splitlines()]

    return run


@pytest.fixture
def evaluate(trained, device):
    def run(*arguments):
        options = ("--gpu-id", tiny.gpu_id(device))
        return json.loads(tiny.he2eel("evaluate", trained, *arguments, *options).stdout)

    return run


def links(record):
    return [(record["text"][s["start"] : s["end"]], s["kb_id"]) for s in record["spans"]]


def test_a_text_file_is_one_document_with_its_own_offsets(link):
    (record,) = link("a.txt")
    assert (record["id"], record["text"]) == ("a.txt", LINES)
    assert links(record) == [("Café Lumo", "E3"), ("Norvik Bank", "E1")]
    span = record["spans"][0]
    assert 0.5 < span.pop("score") <= 1
    assert span == {"start": 7, "end": 16, "kb_id": "E3", "label": "FAC", "name": "Café Lumo"}


def test_lines_are_documents_named_by_their_number(link):
    records = link("a.txt", "--input-format", "lines")
    assert [(record["id"], links(record)) for record in records] == [
        ("a.txt:1", [("Café Lumo", "E3")]),
        ("a.txt:3", [("Norvik Bank", "E1")]),
    ]


def test_jsonl_keeps_its_fields_and_gets_new_spans(link):
    rows = [{"id": 7, "text": "Zorblat rose.", "spans": "old", "tags": {"a": [1]}}, {"text": ""}]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, empty, text = link("a.jsonl", "a.txt", "--inference", "pipeline")
    assert {**first, "spans": "old"} == rows[0]
    assert links(first) == [("Zorblat", "NIL")]
    assert first["spans"][0]["name"] is None
    assert empty == {"text": "", "spans": []}
    assert text["id"] == "a.txt"


@pytest.mark.parametrize(
    ("options", "stdin"),
    [((), "We met Café Lumo."), (("--input-format", "jsonl"), '{"text": "We met Café Lumo."}')],
)
def test_standard_input(link, options, stdin):
    assert [links(record) for record in link("-", *options, stdin=stdin)] == [[("Café Lumo", "E3")]]


def test_standard_input_is_the_default(link):
    assert [links(record) for record in link(stdin="We met Café Lumo.")] == [[("Café Lumo", "E3")]]


def test_a_folder_stands_for_the_texts_in_it(link):
    for name in ("in/b.TXT", "in/a/deep.md", "in/.git/x.txt", "in/.hidden.txt", "in/scan.pdf"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("Norvik Bank rose.")
    with pytest.warns(UserWarning, match=r"passed over 1 file.*scan\.pdf"):
        assert [record["id"] for record in link("in")] == ["in/a/deep.md", "in/b.TXT"]
    Path("empty").mkdir()
    with pytest.raises(He2eelError, match=r"empty holds no \.txt"):
        link("empty")


def test_output_goes_to_a_file_that_evaluate_reads(link, evaluate):
    assert link("a.txt", "--output", "new/linked.jsonl") == []
    assert evaluate("new/linked.jsonl")["link_f"] == 1


def test_worker_processes_print_the_same(link, device):
    if device == "cuda":
        pytest.skip("CUDA does not survive a fork")
    arguments = ("a.txt", "a.txt", "--input-format", "lines")
    assert link(*arguments, "--n-process", 2) == link(*arguments)


def test_another_kb(link, evaluate):
    Path("other.csv").write_text("id,name\nZ1,Café Lumo\nZ2,Norvik Bank\n", encoding="utf-8")
    assert [id for _, id in links(*link("a.txt", "--kb", "other.csv"))] == ["Z1", "Z2"]
    tiny.write_corpus(Path("gold.jsonl"), ["We met [Café Lumo|Z1]."])
    assert evaluate("gold.jsonl", "--kb", "other.csv")["link_f"] == 1


def test_evaluate_can_be_given_the_mentions(evaluate):
    tiny.write_corpus(Path("gold.jsonl"), ["We [met|E1] Café Lumo."])
    assert evaluate("gold.jsonl")["mention_f"] == 0
    assert evaluate("gold.jsonl", "--mentions", "given")["mention_f"] == 1


@pytest.mark.parametrize("name", ["gold.jsonl", "gold.spacy"])
def test_evaluate_prints_and_writes_the_scores(evaluate, name):
    scores = evaluate(tiny.write_corpus(Path(name), GOLD), "--output", "new/metrics.json")
    assert scores == json.loads(Path("new/metrics.json").read_text())
    assert (scores["link_f"], scores["mention_f"], scores["disambiguation_acc"]) == (0.5, 1, 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"in\.jsonl does not exist"),
        (b'{"text": "a", "spans": []}\n{"text": \n', r"in\.jsonl, line 2: not JSON"),
        (b'\n{"body": "a"}\n', r'in\.jsonl, line 2: "text"'),
        (b'{"text": "Caf\xe9"}\n', r"in\.jsonl, line 1: .*UTF-8"),
    ],
)
def test_a_bad_input_is_named_with_its_line(evaluate, content, message):
    if content is not None:
        Path("in.jsonl").write_bytes(content)
    with pytest.raises(He2eelError, match=message):
        evaluate("in.jsonl")


def test_linking_again_drops_the_earlier_decisions(link):
    link("a.txt", "--explain", "--output", "out.jsonl")
    assert set(*link("out.jsonl")) == {"id", "text", "spans"}


def test_other_mistakes(link, evaluate):
    Path("empty.jsonl").touch()
    with pytest.raises(He2eelError, match=r"absent\.txt does not exist"):
        link("a.txt", "absent.txt")
    with pytest.raises(He2eelError, match="an input too"):
        link("a.txt", "--output", "a.txt")
    Path("kb.csv").write_text(tiny.ENTITIES, encoding="utf-8")
    with pytest.raises(He2eelError, match=r"kb\.csv is an input too"):
        link("a.txt", "--kb", "kb.csv", "--output", "kb.csv")
    with pytest.raises(He2eelError, match=r"--output must be a \.jsonl"):
        link("a.txt", "--output", "out.xlsx")
    with pytest.raises(He2eelError, match="`inference` must be"):
        link("a.txt", "--inference", "greedy")
    with pytest.raises(He2eelError, match=r"empty\.jsonl holds no documents"):
        evaluate("empty.jsonl")


def test_the_command_prints_one_line_and_fails(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["he2eel", "link", "a.txt", "--model", "absent"])
    with pytest.raises(SystemExit, match="1"):
        main()
    expected = "Error: absent is neither a pipeline folder nor an installed pipeline.\n"
    assert capsys.readouterr() == ("", expected)
