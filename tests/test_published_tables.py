"""Entity tables in the forms that they are published in, or held in memory."""

import json
import zipfile
from decimal import Decimal

import numpy
import pandas
import polars
import pyarrow
import pytest
from dumps import held
from tiny import he2eel

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.kb_files import open_store
from spacy_he2eel.formats.tables.reading import Reading

FIRMS = [
    {"cik": 320193, "title": "Norvik Bank", "tickers": ["NVB", "NVK"], "staff": 1.125},
    {"cik": 12, "title": "Café Lumo", "tickers": None, "staff": None},
]
COLUMNS = {"id": "cik", "name": "title", "aliases": ["tickers"], "count": "staff"}
EXPECTED = {"320193": ["Norvik Bank", "NVB", "NVK"], "12": ["Café Lumo"]}


def opened(source, columns=None, **options):
    return open_store(source, Reading.of(columns, options))


def names(store):
    """Each entity's name, and then its other aliases."""
    return {
        r.entity.id: [r.entity.name, *sorted({a.alias for a in r.aliases} - {r.entity.name})]
        for r in store.records(store.numbers())
    }


def entity(store, id):
    return store.entities([id])[id]


@pytest.mark.parametrize(
    "value",
    [FIRMS, dict(enumerate(FIRMS)), {"total": 2, "data": FIRMS}],
    ids=["array", "object", "wrapped"],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json(write, value, indent):
    table = write("a.json", "\ufeff" + json.dumps(value, indent=indent))
    assert names(opened(table, COLUMNS)) == EXPECTED
    with pytest.raises(He2eelError, match=r"cik, title, tickers.*--column id=.*kb_columns"):
        opened(table)


def test_the_keys_of_an_object_are_ids_and_one_object_may_be_a_record(write):
    assert names(opened(write("a.json", '{"E1": {"name": "A"}}'))) == {"E1": ["A"]}
    one = write("b.json", '{"id": "E1", "name": "A", "links": [{"id": "E2", "name": "B"}]}')
    assert names(opened(one)) == {"E1": ["A"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"id": 1, "name": "A"},\n{"id": 2 "name": "B"}]', "line 3: not JSON"),
        ('[{"id": 1, "name": "A"}, {"id": 2}]', "record 2: no name.*skip_bad_rows"),
        ('[{"id": 1, "name": "A"}, 7]', "record 2: .*not a JSON object"),
        ('{"E1": {"name": "A"}, "E1": {"name": "B"}}', "'E1' twice"),
        ('[{"id": 1, "name": "\\ud800"}]', "half of a character"),
        ('[\n{"id": 1, "name": "é"}]'.encode("latin-1"), "line 2: .*0xe9"),
        ("[" * 5_000, "nested past"),
        ("[]", "no entities"),
    ],
    ids=range(8),
)
def test_bad_json(write, content, message):
    with pytest.raises(He2eelError, match=rf"a\.json.*{message}"):
        opened(write("a.json", content))


def pandas_with_gaps():
    frame = pandas.DataFrame([*FIRMS, {}])  # Its ids become floats.
    frame["tickers"] = [numpy.array(["NVB", "NVK"]), pandas.NA, numpy.nan]
    return frame


@pytest.mark.parametrize(
    "make",
    [
        lambda: FIRMS,
        lambda: iter(
            [FIRMS[0] | {"cik": Decimal("320193.00")}, FIRMS[1] | {"cik": numpy.int8(12)}]
        ),
        pandas_with_gaps,
        lambda: pandas.DataFrame(FIRMS).convert_dtypes().set_index("cik"),
        lambda: polars.DataFrame(FIRMS),
        lambda: polars.LazyFrame(FIRMS),
        lambda: pyarrow.Table.from_pylist(FIRMS),
    ],
)
def test_a_table_in_memory(make):
    store = opened(make(), COLUMNS)
    assert names(store) == EXPECTED and entity(store, "320193").count == 1.125


def test_parquet(tmp_path):
    pandas.DataFrame([*FIRMS, {}]).to_parquet(table := tmp_path / "a.parquet")
    assert names(opened(table, COLUMNS)) == EXPECTED
    with pytest.raises(He2eelError, match=r"no column 'code'.*cik, title.*--column id="):
        opened(table, COLUMNS | {"id": "code"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"id": 2.0**60, "name": "A"}], "record 1: .*lost digits"),
        ([{"id": 1, "name": "\ud800"}], "record 1: .*half of a character"),
        (pandas.DataFrame({"id": [1, 2], "name": ["A", None]}), "DataFrame, record 2: no name"),
        (pandas.DataFrame({"code": [1], "name": ["A"]}), "code, name.*kb_columns"),
        (["Norvik Bank"], "list of dicts, not a list that holds"),
        (7, "list of dicts, not int"),
    ],
    ids=range(6),
)
def test_a_bad_table_in_memory(table, message):
    with pytest.raises(He2eelError, match=message):
        opened(table)


def test_a_separator_can_be_named_and_is_suggested(write):
    table = write("a.csv", 'id,name,aliases\nNL,Netherlands,"Holland, Nederland"\n')
    with pytest.warns(UserWarning, match=r'--kb-option "separator=,".*kb_options'):
        assert names(opened(table)) == {"NL": ["Netherlands", "Holland, Nederland"]}
    assert names(opened(table, separator=",")) == {"NL": ["Netherlands", "Holland", "Nederland"]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("aliases", ["Norvik, Inc.", "1,2-diol", "Paris, Texas|Paris"])
def test_a_comma_in_a_name_is_no_list(aliases):
    opened([{"id": "E1", "name": "A", "aliases": aliases}])


def test_rows_of_one_id_can_be_merged(write):
    table = write("a.csv", "id,name,aliases\n1,Norvik A,NA\n2,Lumo,\n1,Norvik B,NB\n")
    with pytest.raises(He2eelError, match=r"line 4: .*--kb-option merge=true"):
        opened(table)
    assert names(opened(table, merge=True))["1"] == ["Norvik A", "NA", "NB", "Norvik B"]


def test_bad_rows_can_be_skipped_and_are_reported(write):
    rows = b'Symbol|Security\nNVB|Norvik\nNVB|Other\nNIL|X\nA|B|C\n"A"B|C\nL|Caf\xe9\nORA|Ora\n'
    table, columns = (
        write("a.txt", rows + b"Created: 0305|\n"),
        {"id": "symbol", "name": "security"},
    )
    with pytest.raises(He2eelError, match="--kb-option skip_bad_rows=true"):
        opened(table, columns)
    for _ in range(2):  # The cache gives the warning again.
        with pytest.warns(UserWarning, match=r"skipped: 6 \(.*line 3: "):
            store = opened(table, columns, skip_bad_rows="true")
        assert names(store) == {"NVB": ["Norvik"], "ORA": ["Ora"]}


def test_ids_that_were_written_as_floats_give_a_warning(write):
    with pytest.warns(UserWarning, match="every id ends in"):
        assert names(opened(write("a.csv", "id,name\n12.0,Ora\n"))) == {"12.0": ["Ora"]}
    opened(write("b.csv", "id,name\n250.0,Ora\n250.1,Lumo\n"))


def test_a_population_gives_a_hint(write):
    table = write("a.csv", "id,name,Population\n1,Ora,700\n")
    with pytest.warns(UserWarning, match="--column count=population"):
        assert entity(opened(table), "1").count == 0
    assert entity(opened(table, {"count": "population"}), "1").count == 700


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seperator": ","}, "take separator, .*not 'seperator'"),
        ({"merge": "perhaps"}, "true or false"),
        ({"separator": ""}, "needs a value"),
        ({"separator": [",", ";"]}, "one value"),
        ({"branch": "E1"}, "no ontology.*branch"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(He2eelError, match=message):
        opened(FIRMS, COLUMNS, **options)


def test_the_commands_take_both_flags(write, tmp_path):
    flags = ["--column", "id=code", "--kb-option", "merge=True"]
    table, kb = write("a.csv", "code,name\n1,Norvik\n1,NVB\n"), tmp_path / "kb"
    he2eel("kb", "build", kb, "--entities", table, *flags)
    he2eel("kb", "add", kb, write("b.csv", "code,name\n2,Ora\n2,ORA AB\n"), *flags)
    assert [entity.name for entity, _ in held(kb)] == ["Norvik", "Ora"]
    assert "Norvik" in he2eel("kb", "info", table, "NVB", *flags).stdout
    text = write("a.jsonl", '{"text": "NVB", "spans": [{"start": 0, "end": 3, "kb_id": "1"}]}')
    assert '"f1": 1.0' in he2eel("baseline", table, text, "--dev", text, *flags).stdout
    with pytest.raises(He2eelError, match="built already"):
        he2eel("kb", "info", kb, *flags)


def geonames_row(id, name, others, kind, state, population):
    cells = [id, name, name, others, "59.1", "-3", *kind.split("."), "NV", "", state, "", "", ""]
    return "\t".join([*cells, population, "", "12", "Europe/Ora", "2024-09-02"]) + "\n"


def test_geonames(write, tmp_path):
    dump = (
        geonames_row("3", '"Old" Ora', "Oura,Orah", "P.PPL", "01", "700")
        + geonames_row("2", "Lumo", "", "A.ADM1", "01", "0")
        + geonames_row("1", "Norvikia", "", "A.PCLI", "00", "9000")
    )
    with zipfile.ZipFile(tmp_path / "NV.zip", "w") as archive:
        archive.writestr("readme.txt", "About")
        archive.writestr("NV.txt", dump)
    for table in (write("NV.txt", dump), tmp_path / "NV.zip"):
        town = entity(store := opened(table), "3")
        assert (town.description, town.count) == ("populated place in Lumo, Norvikia", 700)
        assert names(store)["3"] == ['"Old" Ora', "Orah", "Oura"]
    with pytest.raises(He2eelError, match=r"line 4: .*GeoNames"):
        opened(write("cut.txt", dump + "4\tOr"))
    with pytest.raises(He2eelError, match="damaged"):
        opened(write("a.zip", dump))


def test_a_header_may_end_a_long_comment(write):
    header = "#ISO\tISO3\tCountry\tCapital\tContinent\tgeonameid\n"
    table = write(
        "a.txt", "# About, this\t\t\t\t\t\n" * 50 + header + "NV\tNVK\tNorvikia\tOra\tNA\t1\n"
    )
    store = opened(table)
    assert entity(store, "1").description == "country in North America, with the capital Ora"
    assert store.resolve_id("NVK") == "1"
    for columns in ({"id": "iso"}, {"id": "iso", "name": "country"}, {"id": 1, "name": 3}):
        assert names(opened(table, columns)) == {"NV": ["Norvikia"]}


ITEM = "http://www.wikidata.org/entity/Q7"
RESULT = {
    "town": ITEM,
    "townLabel": '"Old" Ora',
    "townAltLabel": "Oura, Orah",
    "townDescription": "a town",
}
BINDING = {key: {"type": "literal", "value": value} for key, value in RESULT.items()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ",".join(RESULT) + f'\n{ITEM},"""Old"" Ora","Oura, Orah",a town' * 2),
        ("a.tsv", "\t".join(RESULT) + ("\n" + "\t".join(RESULT.values())) * 2),
        (
            "a.tsv",
            "?" + "\t?".join(RESULT) + f'\n<{ITEM}>\t"\\"Old\\" Ora"@en\t"Oura, Orah"@en\t"a town"',
        ),
        ("a.json", json.dumps([RESULT, RESULT])),
        ("a.json", json.dumps({"head": {"vars": [*RESULT]}, "results": {"bindings": [BINDING]}})),
    ],
    ids=["csv", "tsv", "sparql tsv", "json", "sparql json"],
)
def test_a_wikidata_query(write, name, content):
    store = opened(write(name, content))
    assert names(store) == {"Q7": ['"Old" Ora', "Orah", "Oura"]}
    assert entity(store, "Q7").description == "a town"


def test_a_table_with_the_columns_asked_for_keeps_its_own_ids(write):
    table = write("a.csv", f"town,townLabel\n{ITEM},Ora\n")
    assert names(opened(table, {"id": "town", "name": "townLabel"})) == {ITEM: ["Ora"]}


def test_an_entity_rulers_patterns(write):
    patterns = [
        {"label": "ORG", "pattern": [{"LOWER": "norvik"}, {"IS_TITLE": True}], "id": "E1"},
        {"label": "ORG", "pattern": [{"LOWER": "old"}, {"orth": "Nor"}], "id": "E1"},
        {"label": "ORG", "pattern": "Norvik Bank", "id": "E1"},
        {"label": "GPE", "pattern": "Ora"},
        {"label": "ORG", "pattern": "NVB", "id": "E1"},
    ]
    for table in (patterns, write("a.jsonl", "\n".join(map(json.dumps, patterns)))):
        with pytest.warns(UserWarning, match=r"passed over: 1 \((line|record) 1"):
            store = opened(table)
        assert names(store) == {"E1": ["Norvik Bank", "NVB", "old Nor"], "Ora": ["Ora"]}
        assert entity(store, "E1").types == ("ORG",)


def test_a_record_with_the_keys_of_a_query_result_is_a_record(write):
    record = {"id": "E1", "name": "Norvik", "head": "Zed", "results": {"2020": 1}}
    assert names(opened(write("a.json", json.dumps(record)))) == {"E1": ["Norvik"]}


def test_the_links_among_geonames_names_are_no_aliases(write):
    row = geonames_row("1", "Norvik", "Nor,http://localhost/Norvik", "P.PPL", "TX", "5")
    assert names(opened(write("US.txt", row))) == {"1": ["Norvik", "Nor"]}


def test_the_types_in_a_wikidata_query_are_their_labels(write):
    iri = "http://www.wikidata.org/entity/"
    table = write("query.csv", f"item,itemLabel,type,typeLabel\n{iri}Q1,Norvik,{iri}Q2,bank\n")
    assert list(entity(opened(table), "Q1").types) == ["bank"]
