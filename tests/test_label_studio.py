"""Tasks for Label Studio, and its export."""

import gzip
import json
from xml.etree import ElementTree

import pytest
import spacy
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import read_docs, read_records
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.outputs.label_studio import write_tasks

TEXT = "Norvik met Zed."


def linked(text, *spans, **fields):
    """A span is its offsets, id, score and the ids of its candidates."""
    spans = [
        {"start": start, "end": end, "kb_id": id, "label": "ORG", "name": f"The {id}"}
        | {"score": score, "candidates": [{"id": c, "name": f"The {c}"} for c in candidates]}
        for start, end, id, score, candidates in spans
    ]
    return {"text": text, "spans": spans, "decisions": spans, **fields}


def tasks_of(records, folder, url_template=None):
    write_tasks(iter(records), folder / "tasks.json", url_template)
    return json.loads((folder / "tasks.json").read_bytes())


def offered(task, folder):
    """For each mention, the ids that the config shows."""
    controls = list(ElementTree.parse(folder / "tasks.xml").iter("Choices"))
    assert all(map(len, controls))  # Label Studio cannot submit a task while one is empty.
    for result in task["predictions"][0]["result"]:
        if result["from_name"] == "list":
            assert result["value"]["choices"][0] in [
                n["value"] for n in task["data"]["he2eel_lists"]
            ]
            (shown,) = (
                c for c in controls if [c.get("whenChoiceValue")] == result["value"]["choices"]
            )
            field, index = shown.get("value").strip("$]").split("[")
            yield [choice["alias"] for choice in task["data"][field][int(index)]]


def result(control, values, start=0, end=6, **more):
    kind, key = {"label": ("labels",) * 2, "kb_id": ("textarea", "text")}.get(
        control, ("choices",) * 2
    )
    value = {"start": start, "end": end, **more, key: values}
    return {"id": f"r{start}", "from_name": control, "type": kind, "value": value}


def annotation(id, **fields):
    return {"result": [result("label", ["ORG"]), result("link_1", [id])], **fields}


def task(*annotations, text=TEXT):
    return {"id": 7, "data": {"text": text}, "annotations": list(annotations)}


def read(tasks, folder, name="export.json"):
    (path := folder / name).write_text(json.dumps(tasks))
    findings = Findings()
    records = list(read_records(path, findings))
    return [list(map(tuple, r.mentions)) for r in records], "\n".join(findings.lines())


def test_the_least_certain_text_is_first_and_each_mention_has_its_own_choices(tmp_path):
    doubtful = linked(TEXT, (0, 6, "E1", 0.9, ["E1", "E2"]), (11, 14, "NIL", 0.2, ["E3"]), id="b")
    sure = linked(TEXT, (0, 6, "E1", 0.5, []), id="a", source="wire")
    tasks = tasks_of([linked("rain", id="c"), sure, doubtful], tmp_path)
    assert [task["data"]["id"] for task in tasks] == ["b", "a", "c"]
    assert tasks[1]["data"]["source"] == "wire"
    assert list(offered(tasks[0], tmp_path)) == [["E1", "E2", "NIL"], ["E3", "NIL"]]
    assert list(offered(tasks[1], tmp_path)) == [["E1", "NIL"]]


def test_more_mentions_than_lists_still_have_their_candidates(tmp_path):
    spans = [(2 * n, 2 * n + 1, f"E{n}", None, [f"E{n}", f"F{n}"]) for n in range(120)]
    (written,) = tasks_of([linked("a " * 120, *spans)], tmp_path)
    lists = list(offered(written, tmp_path))
    assert all({*span[4], "NIL"} <= set(ids) for span, ids in zip(spans, lists, strict=True))
    assert max(map(len, lists)) == 13


def test_names_and_types_stay_text(tmp_path):
    odd = '<img src="x">&$text'
    record = linked(TEXT, (0, 6, odd, 0.5, [odd]))
    record["spans"][0]["label"] = odd
    (written,) = tasks_of([record], tmp_path, "https://kb.example/{id}")
    choice = written["data"]["he2eel_choices"][1][0]
    (label,) = ElementTree.parse(tmp_path / "tasks.xml").iter("Label")
    assert choice["alias"] == label.get("alias") == odd
    assert "$text" not in choice["value"] + label.get("value")
    page = ElementTree.fromstring(f"<p>{choice['html']}</p>")
    assert [element.tag for element in page.iter()] == ["p", "a"]


def test_a_failure_leaves_the_earlier_files_and_a_name_may_ask_for_compression(tmp_path):
    write_tasks([linked(TEXT)], path := tmp_path / "tasks.json.gz", None)
    bad = linked(TEXT, (0, 6, "E1", 0.5, []))
    bad["spans"][0]["label"] = "\0"
    with pytest.raises(He2eelError, match="labelling config"):
        write_tasks([bad, bad], path, None)
    assert len(json.loads(gzip.decompress(path.read_bytes()))) == 1
    assert sorted(file.name for file in tmp_path.iterdir()) == ["tasks.json.gz", "tasks.xml"]


WORDS = st.text("aé😀<&$\\n\u0301", min_size=1, max_size=4)
GAPS = st.sampled_from([" ", "\r\n", "\n", "\r", "\u2028", " 𝒳 ", ""])


@settings(max_examples=30)
@given(st.lists(st.tuples(GAPS, WORDS, st.sampled_from(["E1", "a,$b", "NIL", ""])), max_size=6))
def test_accepted_predictions_come_back_as_they_were(tmp_path_factory, pieces):
    text, spans, folder = "", [], tmp_path_factory.mktemp("tasks")
    for gap, word, id in pieces:
        text += gap + word
        spans.append((len(text) - len(word), len(text), id, 0.5, ["E1", "E2"]))
    (written,) = tasks_of([linked(text, *spans)], folder)
    mentions, report = read([written | {"annotations": written["predictions"]}], folder)
    assert mentions == [[(start, end, id, "ORG") for start, end, id, *_ in spans]]
    assert "quotes" not in report
    assert "converted" not in report


def test_convert_reads_corrections_and_reports_what_it_leaves(tmp_path):
    added = result("label", ["PERSON"], 11, 14)
    corrected = {"result": [*annotation("E1")["result"], result("kb_id", [" E9 "]), added]}
    corrected["result"] += [result("mood", ["sad"]), result("link", ["E1"], 3, 4)]
    tasks = [task(corrected), task(), task(annotation("E1", was_cancelled=True))]
    tasks += [task({"result": []}, text="rain"), task({"result": [result("mood", ["sad"])]})]
    # The custom workflow's default name.
    (path := tmp_path / "labelled.jsonl").write_text(json.dumps(tasks, indent=1))
    report = tiny.he2eel("convert", path, tmp_path / "out.spacy").stdout
    docs = read_docs(tmp_path / "out.spacy", spacy.blank("xx"))
    assert list(map(tiny.links, docs)) == [[("Norvik", "E9"), ("Zed", "")], []]
    for finding in ("no id", "no annotation", "was skipped", "to no mention", "not about spans"):
        assert f"{finding} (1)" in report
    assert "no mention or link (2)" in report
    assert "task 2 (id 7)" in report


def test_of_several_annotations_the_ground_truth_stands_or_else_the_latest(tmp_path):
    old, new = annotation("E1", updated_at="2020-01-01"), annotation("E2", updated_at="2020-01-02")
    skipped = annotation("E3", updated_at="2020-01-03", was_cancelled=True)
    tasks = [task(new, old, skipped), task(old | {"ground_truth": True}, new), task(old, old)]
    mentions, report = read(tasks, tmp_path)
    assert [kb_id for ((_, _, kb_id, _),) in mentions] == ["E2", "E1", "E1"]
    assert report.count("disagree (1)") == 2


@pytest.mark.parametrize(("start", "converted"), [(3, False), (4, True)])
def test_the_quoted_words_show_what_the_offsets_count(tmp_path, start, converted):
    marked = {"result": [result("label", ["ORG"], start, start + 4, text="A\\n\\nB")]}
    mentions, report = read([task(marked, text="😀a A\r\nB c")], tmp_path)
    assert mentions == [[(3, 7, "", "ORG")]]
    assert ("count UTF-16 units" in report) == converted
    assert "quotes" not in report


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"text": TEXT, "label": [], "annotation_id": 1}], "JSON-MIN"),
        ([{"text": TEXT, "spans": []}], "item 1: .*one on each line"),
        ([task(), task(text=None)], 'task 2 .*"text"'),
        ([task(text="\ud83d")], "half of a character"),
        ([task("yes")], 'task 1 .*"annotations"'),
        ([task({"result": [result("label", ["A"], 0, 99)]})], "task 1 .*0-99"),
        ([task({"result": [result("label", ["A"], "/p[1]")]})], "task 1 .*whole"),
        ([task({"result": [result("label", [["A"]])]})], 'task 1 .*"labels"'),
        (b'[{"data":\n{"text": ', "line 2: not JSON"),
        (b'[{"data":\n"\xe9"}]', "line 2: .*0xe9"),
        pytest.param(b'[{"a":' * 50_000, "nested", id="deep"),
    ],
)
def test_a_bad_export(tmp_path, content, message):
    path = tmp_path / "export.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(He2eelError, match=rf"export\.json.*{message}"):
        list(read_records(path, Findings()))


def test_an_export_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("spacy_he2eel.formats.lines.MAX_PARSED_BYTES", 10)
    with pytest.raises(He2eelError, match="limit of 10 bytes"):
        read([task()], tmp_path)


def test_our_own_records_may_have_the_fields_of_an_export(tmp_path):
    record = {"annotations": [], "passages": [], "data": {}, "text": TEXT, "spans": []}
    assert read(record, tmp_path) == ([[]], "")
