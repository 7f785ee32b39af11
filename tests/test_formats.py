"""Labelled text in each format, and `he2eel convert`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import spacy
import tiny
from spacy.tokens import DocBin
from spacy.vocab import Vocab
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.formats.tables.kb_files import open_store
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.reader import AliasRow


def open_kb(vocab, path):
    return DiskKB(vocab, store=open_store(path))


ENTITIES = "id,name,aliases,alt_ids\nE1,Norvik Bank,Norvik,old\nE2,Norvik Shipping,Norvik,\n"
PUBTATOR = (
    "1|t|Norvik Bank\r\n1|a|Norvik met Zed and Yon.\r\n"
    "1\t0\t11\tNorvik Bank\tBank\t MESH:old\r\n1\t12\t18\tNorvik\tFirm\tE2|E1\r\n"
    "1\t23\t26\tZed\tFirm\t-1\r\n1\t31\t34\tYon\tFirm\r\n1\tCID\tE1\tE2\r\n\r\n"
)
AIDA = (
    "-DOCSTART- (1 Norvik)\nNorvik\tB\tNorvik Bank\tE1\thttp://kb.example/E1\t1\n"
    "Bank\tI\tNorvik Bank\tE1\nmet\n\nZed\tB\tZed\t--NME--\nLumo\tB\tLumo\tCaf\\u00e9\n\n"
    "-DOCSTART- (2testa Dev)\nNorvik\tB\tNorvik\tE2\n-DOCSTART- (3testb Test)\nrain\n"
)
NIF = """
@prefix nif: <http://persistence.uni-leipzig.org/nlp2rdf/ontologies/nif-core#> .
@prefix its: <http://www.w3.org/2005/11/its/rdf#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix : <http://texts.example/9#> .
<http://texts.example/10#char=0,4> nif:isString "rain" .
:text nif:isString "Norvik Bank met Zed, Yon, Lumo and Ora."@en .
:a nif:referenceContext :text ; nif:beginIndex 0 ; nif:endIndex 11 ; nif:anchorOf "Norvik Bank" ;
   its:taIdentRef <http://dbpedia.org/resource/E1> ; its:taClassRef <http://kinds.example/#Firm> .
:b nif:referenceContext :text ; nif:beginIndex 16 ; nif:endIndex 19 ;
   its:taIdentRef <http://aksw.org/notInWiki/Zed> .
:c nif:referenceContext :text ; nif:beginIndex 21 ; nif:endIndex 24 ; its:taIdentRef :Yon .
:Yon a owl:Individual, <http://kinds.example/Person> .
:d nif:referenceContext :text ; nif:beginIndex 26 ; nif:endIndex 30 ; its:taIdentRef :Lumo .
:Lumo a owl:Individual ; owl:sameAs <https://en.wikipedia.org/wiki/Caf%C3%A9> .
:e nif:referenceContext :text ; nif:beginIndex 35 ; nif:endIndex 38 ;
   its:taIdentRef <https://kb.example/E2> .
:word nif:referenceContext :text ; nif:beginIndex 12 ; nif:endIndex 15 ; a nif:Word .
:sentence nif:referenceContext :text ; nif:isString "Norvik Bank met" .
:stray nif:beginIndex 0 ; nif:endIndex 3 ; its:taIdentRef :Lumo .
"""


@pytest.fixture(scope="module")
def nlp():
    return spacy.blank("en")


@pytest.fixture
def entities(write):
    return write("entities.csv", ENTITIES)


def labelled(text, *spans):
    fields = ("start", "end", "kb_id", "label")
    spans = [dict(zip(fields, span, strict=False)) for span in spans]
    return json.dumps({"text": text, "spans": spans}) + "\n"


def ents(doc):
    return [(ent.start_char, ent.end_char, ent.kb_id_, ent.label_) for ent in doc.ents]


def invoke(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False).stdout


def test_build_keeps_table_and_corpus_counts_apart(write, entities, tmp_path):
    aliases = write("aliases.csv", "alias,id,count\nNorvik,E1,2.5\nNorvik,old,\n")
    text = "Norvik NB Zed Yon"
    record = labelled(text, (0, 6, "E1"), (7, 9, "old"), (10, 13, "NIL"), (14, 17, "E9"))
    sources = ["--entities", entities, "--aliases", aliases]
    with pytest.warns(UserWarning, match=r"Not counted.*'E9'.*line 1"):
        invoke("kb", "build", tmp_path / "kb", *sources, "--corpus", write("a.jsonl", record * 2))
    store = open_kb(Vocab(), tmp_path / "kb").store
    assert store.match("norvik", 1) == [AliasRow("Norvik", "E1", 3.5, 1, True)]
    assert store.match("nb", 5) == [AliasRow("NB", "E1", 0, 1, False)]
    assert not store.alias_totals(["zed", "yon"])
    assert store.entities(["E1", "E9"]) == {"E1": Entity("E1", "Norvik Bank", "", (), 3.5, 2)}
    assert store.has_counted(text) and not store.has_counted("Norvik")


def test_links_nil_and_unknown_links_stay_distinct(write, nlp):
    path = write("a.jsonl.gz", labelled("A B C d", (0, 1, "E1", "ORG"), (2, 3, "NIL"), (4, 5)))
    [full], [partial] = read_docs(path, nlp), read_docs(path, nlp, partial=True)
    expected = [(0, 1, "E1", "ORG"), (2, 3, "NIL", "ENTITY"), (4, 5, "", "ENTITY")]
    assert ents(full) == ents(partial) == expected
    assert (full[-1].ent_iob_, partial[-1].ent_iob_) == ("O", "")


@pytest.mark.filterwarnings("ignore:.*(Snapped|inside a word)")
def test_any_gold_offsets_survive_but_for_white_space(write, nlp):
    text = " pro-Norviks  e\u0301\r\nup "
    bounds = [(a, b) for b in range(len(text) + 1) for a in range(b) if text[a:b].strip()]
    path = write("a.jsonl", "".join(labelled(text, (a, b, "E1")) for a, b in bounds))
    for doc, (start, end) in zip(read_docs(path, nlp), bounds, strict=True):
        (ent,) = doc.ents
        assert (doc.text, ent.text) == (text, text[start:end].strip())
        assert start <= ent.start_char and ent.end_char <= end


def test_the_longest_of_overlapping_spans_is_kept(write, nlp):
    path = write("a.jsonl", "\n" + labelled("Norvik Bank", (0, 6, "E2"), (0, 11, "E1")))
    with pytest.warns(UserWarning, match=r"overlaps.*'Norvik' at .*a\.jsonl, line 2"):
        assert [ents(doc) for doc in read_docs(path, nlp)] == [[(0, 11, "E1", "ENTITY")]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", labelled("ok") + "{oops", "line 2: not JSON"),
        ("a.jsonl", "[1]", "line 1: .*not a JSON object"),
        ("a.jsonl", '{"body": "x"}', "line 1: .*text.*body"),
        ("a.jsonl", '{"text": "x"}', "line 1: .*spans"),
        ("a.jsonl", labelled("\ud83d"), "line 1: .*half of a character"),
        ("a.jsonl", labelled("abc", (1, 9)), "line 1: .*1-9"),
        ("a.jsonl", labelled("abc", ("first", 2)), "line 1: .*whole"),
        ("a.jsonl", labelled("abc", (0, 2, ["E1"])), "line 1: .*kb_id"),
        ("a.txt", "Plain prose.", "line 1: .*not PubTator"),
        ("a.pubtator", "1|t|Title\n2\t0\t5\tTitle\tT\tE1", "line 2: .*title line"),
        ("a.pubtator", "1|t|Title\n1 0 5 Title T E1", "line 2: .*not PubTator"),
        pytest.param(
            "a.pubtator", f"1|t|Title\n1\t0\t{'9' * 5000}\tTitle\tT\tE1", "line 2", id="long offset"
        ),
        ("a.spacy", "junk", "not a DocBin"),
        ("a.tsv", "id\tname", "line 1: .*not AIDA"),
        ("a.tsv", "-DOCSTART- (1 A)\nit\nBank\tI\tBank\tE1", "line 3: .*I after a B"),
        ("a.conll", "-DOCSTART- -X- -X- O\nEU NNP B-NP B-ORG", "line 2: .*tab"),
        ("a.ttl", "?x <urn:b> <urn:c> .", "not Turtle"),
        ("a.ttl", "<urn:a> <urn:b> <urn:c> .\noops .", "line 2: not Turtle"),
        ("a.ttl", NIF[:-30], "cut short|not Turtle"),
        ("a.ttl", "<urn:a> <urn:b> <urn:c> .", "no nif:isString"),
        ("a.ttl", NIF.replace("endIndex 11", "endIndex 99"), "#a>: .*0-99"),
        ("a.ttl", NIF.replace("nif:endIndex 11 ;", ""), "#a>: .*endIndex"),
        ("a.ttl", NIF.replace("example/10", r"example/\ud800"), "half of a character"),
        ("a.ttl", NIF.replace("example/E2", r"example/\ud800"), "half of a character"),
        ("a.ttl", NIF.replace("#Firm", r"#\ud800"), "half of a character"),
        ("a.html", "<a/>", "cannot tell the format"),
    ],
)
def test_corpus_errors(write, nlp, name, content, message):
    with pytest.raises(He2eelError, match=f"{name}.*{message}"):
        list(read_docs(write(name, content), nlp))


def test_pubtator_warns_and_trusts_the_offsets(write, nlp):
    path = write("a.txt", PUBTATOR.replace("\tZed\t", "\tZod\t") + PUBTATOR)
    with pytest.warns(UserWarning) as caught:
        [doc] = read_docs(path, nlp)
    assert "line 5" in str(caught[0].message) and "repeat" in str(caught[-1].message)
    assert [(e.text, e.label_) for e in doc.ents][::2] == [("Norvik Bank", "Bank"), ("Zed", "Firm")]


def test_convert_maps_ids_and_reports(write, nlp, entities, tmp_path):
    out = tmp_path / "corpus" / "a.spacy"
    report = invoke("convert", write("a.pubtator", PUBTATOR), out, "--kb", entities, "--label", "X")
    assert "1 documents, 2 links, 1 NIL mentions, 1 mentions without" in report
    [doc] = DocBin().from_disk(out).get_docs(Vocab())
    assert doc.text == "Norvik Bank Norvik met Zed and Yon."
    assert ents(doc) == [
        (0, 11, "E1", "X"),
        (12, 18, "E2", "X"),
        (23, 26, "NIL", "X"),
        (31, 34, "", "X"),
    ]


def test_doc_bins_are_mapped_too_and_keep_unknown_ids(write, nlp, entities, tmp_path):
    source = write("a.jsonl", labelled("A B c", (0, 1, "old"), (2, 3, "E9")))
    invoke("convert", source, tmp_path / "a.spacy", "--partial")
    with pytest.warns(UserWarning, match=r"Kept.*'E9'"):
        [doc] = read_docs(tmp_path / "a.spacy", nlp, kb=open_kb(nlp.vocab, entities))
    assert [ent.kb_id_ for ent in doc.ents] == ["E1", "E9"] and doc[-1].ent_iob_ == ""


def test_texts_from_standard_input_keep_their_fields(monkeypatch):
    stdin = io.TextIOWrapper(io.BytesIO('{"text": "é\u2028", "n": 1.5}\n\n'.encode()))
    monkeypatch.setattr(sys, "stdin", stdin)
    assert list(read_numbered_texts(Path("-"))) == [(1, {"text": "é\u2028", "n": 1.5})]
    assert not stdin.closed


def test_the_command_prints_problems_as_plain_lines(write, tmp_path):
    source = write("a.jsonl", labelled("A B", (0, 1), (0, 3)) + "oops\n")
    command = [sys.executable, "-m", "spacy_he2eel", "convert", source, tmp_path / "a.spacy"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    warning, error = result.stderr.splitlines()
    assert warning.startswith(f"Warning: {source}: Not used")
    assert error.startswith(f"Error: {source}, line 2")
    assert result.returncode == 1 and not result.stdout and not (tmp_path / "a.spacy").exists()


def task(text, start, end, *accept, answer="accept"):
    spans = [{"start": start, "end": end, "label": "ORG"}]
    fields = {"text": text, "spans": spans, "_view_id": "choice", "accept": accept}
    return json.dumps({**fields, "answer": answer}) + "\n"


@pytest.fixture
def convert(tmp_path):
    """Returns the Docs and the report."""

    def run(source, *options):
        report = invoke("convert", source, tmp_path / "out.spacy", *options)
        return list(DocBin().from_disk(tmp_path / "out.spacy").get_docs(Vocab())), report

    return run


def test_convert_reports_what_it_kept_snapped_and_could_not_use(write, entities, convert):
    spans = [(0, 12, "E1"), (0, 6, "E2"), (15, 16), (16, 22, "E9")]
    _, report = convert(
        write("a.jsonl", "\n" + labelled("Norvik Bank met Norviks", *spans)), "--kb", entities
    )
    summary, *lines = report.splitlines()
    assert "1 documents, 2 links" in summary
    assert lines[::2] == [
        "Kept as it is: a link to an id not in the KB (1)",
        "Kept for scoring, not for training: a span that starts or ends inside a word (1)",
        "Not used: a span of white space alone (1)",
        "Not used: a span that overlaps one at least as long (1)",
        "Snapped to tokens: a span with white space at an end (1)",
    ]
    assert all(line.endswith("a.jsonl, line 2") for line in lines[1::2])


def test_offsets_may_be_typed_as_text_or_floats(write, convert):
    [doc], _ = convert(write("a.ndjson", labelled("A B", ("2", 3.0, 7))))
    assert ents(doc) == [(2, 3, "7", "ENTITY")]


@pytest.mark.parametrize("packed", ["", ".gz", ".bz2", ".xz"])
def test_aida(write, convert, packed):
    source = write(f"a.tsv{packed}", AIDA)
    [doc], _ = convert(source, "--split", "train")
    assert (doc.text, doc.user_data["id"]) == ("Norvik Bank met Zed Lumo", "1 Norvik")
    assert tiny.links(doc) == [("Norvik Bank", "E1"), ("Zed", "NIL"), ("Lumo", "Café")]
    assert [convert(source, "--split", s)[0][0].text for s in ("dev", "test")] == ["Norvik", "rain"]
    with pytest.raises(He2eelError, match=r"train, dev, test.*--split"):
        convert(source)


def test_aidas_test_split_cannot_pass_for_another(write, convert):
    with pytest.raises(He2eelError, match="test split, where train is wanted"):
        convert(write("a.tsv", "-DOCSTART- (3testb A)\nrain"), "--split", "train")


def test_a_task_about_something_else_does_not_say_that_there_are_no_mentions(write, convert):
    other = json.dumps({"text": "Norvik", "_view_id": "classification", "answer": "accept"})
    docs, report = convert(write("a.jsonl", task("A", 0, 1, "E1") + other))
    assert len(docs) == 1 and "not about spans (1)" in report


def test_an_output_keeps_its_permissions_and_its_link(write, convert, tmp_path):
    (target := write("private", "")).chmod(0o600)
    (tmp_path / "out.spacy").symlink_to(target)
    convert(write("a.jsonl", labelled("A")))
    assert target.stat().st_size and target.stat().st_mode & 0o777 == 0o600


def test_a_kb_counts_only_aidas_training_split(write, entities, tmp_path):
    with pytest.warns(UserWarning, match="Café"):
        invoke(
            "kb", "build", tmp_path / "kb", "--entities", entities, "--corpus", write("a.tsv", AIDA)
        )
    store = open_store(tmp_path / "kb")
    assert store.has_counted("Norvik Bank met Zed Lumo") and not store.has_counted("Norvik")


def test_spaces_added_to_pubtators_lines_move_no_span(write, convert):
    [clean], _ = convert(write("a.txt", PUBTATOR))
    [padded], _ = convert(write("b.txt", PUBTATOR.replace("\r\n", " \r\n")))
    assert (padded.text, ents(padded)) == (clean.text, ents(clean))


@pytest.mark.parametrize(
    ("typed", "kb_id"),
    [
        *((id, id) for id in ("p|SUB|V|600|E", "|DEL|12|", "c|SUB|G|IVS1+1|A", "c|DEL|A")),
        *((id, id) for id in ("tmVar:c|DEL|93+1_93+2|", "RS#:7;tmVar:p|SUB|V|6|E", "p|Allele|V|6")),
        ("tmVar:p|SUB|V|600|E;HGVS:p.V600E;VariantGroup:0;CorrespondingGene:673",) * 2,
        *((id, id) for id in ("C++", "CD4+", "CD4+_cell", "Paris,_Texas")),
        *((ids, "D1") for ids in ("D1|OMIM:2", "D1+D2", "D1|-1", "D1|", "D1,D2", "D1|None")),
        *((ids, "Paris") for ids in ("Paris|London", "Paris|Apollo_11")),
    ],
)
def test_only_a_composite_pubtator_id_is_cut(write, convert, typed, kb_id):
    [doc], _ = convert(write("a.pubtator", f"1|t|V600E\n1\t0\t5\tV600E\tMutation\t{typed}\n"))
    assert [ent.kb_id_ for ent in doc.ents] == [kb_id]


def test_a_stray_pubtator_line_is_reported_and_the_rest_is_read(write, convert):
    [clean], _ = convert(write("a.txt", PUBTATOR))
    [doc], report = convert(write("b.txt", PUBTATOR.replace("1\t23", "1\tA note\r\n1\t23")))
    assert ents(doc) == ents(clean)
    assert "a line that is not PubTator (1)" in report and "b.txt, line 5" in report


@pytest.mark.parametrize(
    ("subject", "id"), [("/data/a.ttl/0", "data/a.ttl/0"), ("one", "one"), ("", "a.ttl")]
)
def test_nif_may_have_relative_iris(write, convert, subject, id):
    turtle = NIF.replace("http://texts.example/9", subject).replace("https://kb.example/E2", "E2")
    docs, _ = convert(write("a.ttl", turtle))
    doc = next(doc for doc in docs if doc.ents)
    assert doc.user_data["id"] == id
    assert [ent.kb_id_ for ent in doc.ents] == ["E1", "NIL", "NIL", "Café", "E2"]


def test_nif(write, convert):
    (doc, plain), report = convert(write("a.ttl.gz", NIF))
    assert (doc.user_data["id"], plain.text) == ("http://texts.example/9", "rain")
    assert [(ent.text, ent.kb_id_, ent.label_) for ent in doc.ents] == [
        ("Norvik Bank", "E1", "Firm"),
        ("Zed", "NIL", "ENTITY"),
        ("Yon", "NIL", "Person"),
        ("Lumo", "Café", "ENTITY"),
        ("Ora", "https://kb.example/E2", "ENTITY"),
    ]
    assert "Not used: a span with no document (1)" in report


def test_the_kb_says_which_id_an_iri_stands_for(write, convert, tmp_path):
    table = write("a.csv", "id,name\nhttp://dbpedia.org/resource/E1,Norvik Bank\nE2,Ora\n")
    invoke(
        "kb",
        "build",
        tmp_path / "kb",
        "--entities",
        table,
        "--url-template",
        "https://kb.example/{id}",
    )
    (doc, _), _ = convert(write("a.ttl", NIF), "--kb", tmp_path / "kb")
    assert [ent.kb_id_ for ent in doc.ents][::4] == ["http://dbpedia.org/resource/E1", "E2"]


def test_prodigys_choices_about_one_text_become_one_partly_labelled_doc(write, convert):
    text = "A B C D E f"
    tasks = [
        *(task(text, 0, 1, "E1"), task(text, 0, 1, "E1"), task(text, 2, 3, "NIL")),
        *(task(text, 4, 5, "NIL_ambiguous"), task(text, 6, 7, "E1"), task(text, 6, 7, "E2")),
        *(task(text, 8, 9, "E1", answer="reject"), task("G", 0, 1, "E1", answer="ignore")),
    ]
    [doc], report = convert(write("a.jsonl", "".join(tasks)))
    assert tiny.links(doc) == [("A", "E1"), ("B", "NIL"), ("C", ""), ("D", "")]
    assert doc[-1].ent_iob_ == ""
    for finding in ("was rejected (1)", "was ignored (1)", "disagree (1)", "no single entity (1)"):
        assert finding in report


def test_prodigys_manual_spans_are_complete(write, convert):
    spans = [{"start": 0, "end": 1, "label": "ORG", "kb_id": "E1"}]
    tasks = [{"text": "A b", "spans": spans}, {"text": "rain"}]
    lines = (json.dumps({**t, "_view_id": "ner_manual", "answer": "accept"}) for t in tasks)
    (doc, plain), _ = convert(write("a.jsonl", "\n".join(lines)))
    assert ents(doc) == [(0, 1, "E1", "ORG")]
    assert doc[-1].ent_iob_ == plain[0].ent_iob_ == "O"
