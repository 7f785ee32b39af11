"""The starter links names as texts write them to tables as registers write them, and nothing else.

The names are invented, and the texts model-written and model-labelled.
"""

from pathlib import Path

import pytest
import spacy
import tiny

from spacy_he2eel.kb import DiskKB

NAMESAKES = Path(__file__).parent.parent / "experiments/benchmarks/namesakes"
# A row is an id, a name, and then perhaps aliases, a description and a count.
SIGNS = [
    ("H1", "Seizure"),
    ("H2", "Microcephaly"),
    ("H3", "Short stature"),
    ("H4", "Abnormality of the kidney"),
    ("H5", "Hearing impairment"),
    ("H6", "Cardiomyopathy, Dilated"),
]
LOCAL = [
    ("C1", "Brevik Foods", [], "Maker of frozen meals"),
    ("L1", "Port Selwick", [], "Harbour town"),
]
FIRMS = [
    ("C1", "Ostrel Marine Services Co., Ltd.", ["OMS"]),
    ("C2", "DUNMARK HOLDINGS INC", ["DNMK"]),
    ("C3", "Bank of Averly Corp /DE/", ["BAV"]),
    ("C4", "Brevik", ["BRVK"]),
    ("C5", "Tolland Motor Co", ["TM"]),
    ("C6", "Toledane Industries, Inc.", ["TOLLAND"]),
]
PROTEINS = [
    (f"P{n}", f"Velorin {letter}", [], "Signalling protein")
    for n, letter in enumerate(("alpha", "beta", "gamma"), 1)
]
SATELLITES = [(f"S{n}", f"Kestrava {n}", [], "Weather satellite") for n in range(1, 5)]
VEHICLES = [
    ("V1", "Tarvo Skylark", [], "Electric delivery van"),
    ("V2", "Tarvo Canary", [], "Electric city bus"),
]
LANGUAGES = [
    (f"K{n}", name, [], "Programming language") for n, name in enumerate(("Q", "Q++", "Q#"), 1)
]
VILLAGES = [
    ("L1", "Grünwöhr", [], "Market town"),
    ("L2", "Søllerbæk", [], "Fishing village"),
    ("L3", "Łodzyn", [], "Town"),
]
TOWNS = [
    ("L1", "Marlow Springs", [], "City in Oregon, United States", 900_000),
    ("L2", "Marlow Springs", [], "City in Texas, United States", 20_000),
    ("S1", "Texas", ["TX"], "State of the United States", 29_000_000),
    ("S2", "Oregon", ["OR"], "State of the United States", 4_000_000),
]
SURNAMED = [
    ("T1", "Hartwell", [], "Town in Georgia", 4_000),
    ("T2", "Dayton", [], "City in Ohio", 140_000),
]
CASES = [
    (SIGNS, "The patient has [microcephaly|H2] and [short stature|H3]."),
    (SIGNS, "Both sisters had [seizures|H1] and [kidney abnormalities|H4]."),
    (LOCAL, "does [brevik foods|C1] still have a plant in [port selwick|L1]?"),
    (
        FIRMS,
        "[Ostrel Marine Services Limited|C1] was sold to [Dunmark|C2] last week, "
        "[Brevik Co|C4] said.",
    ),
    (FIRMS, "[Bank of Averly|C3] raised its dividend."),
    (FIRMS, "[Tolland|C5] recalled 100,000 trucks."),
    (FIRMS, "$[BRVK|C4] jumps after the open"),
    (PROTEINS, "Treated cells released more [Velorin-γ|P3] and less [Velorin-β|P2]."),
    (SATELLITES, "The agency launched [Kestrava II|S2] in spring and retired [Kestrava IV|S4]."),
    (VEHICLES, "The council ordered ten [Tarvo Skylarks|V1] and four [Tarvo Canaries|V2]."),
    (LANGUAGES, "We need a developer who writes [Q++|K2] daily and has used [Q#|K3] before."),
    (VILLAGES, "The coach runs from [Gruenwoehr|L1] to [Soellerbaek|L2] twice a day."),
    (
        TOWNS,
        "Pickup in [Marlow Springs|L2], [Texas|S1] and delivery in "
        "[Marlow Springs|L1], [Oregon|S2] on Friday.",
    ),
    (TOWNS, "She flew to [Marlow Springs|L1] on Friday."),
    (FIRMS, "Dunmore Holdings and Ostrel Aviation Ltd both declined to comment."),
    # Others of each kind.
    (SIGNS, "Her brother has [hearing impairment|H5]."),
    (SIGNS, "An echocardiogram showed [dilated cardiomyopathy|H6]."),
    (LOCAL, "my cousin moved to [port selwick|L1] last year"),
    (FIRMS, "[Dunmark Holdings|C2] and [Tolland Motor Company|C5] signed a supply deal."),
    ([("B", "BOEING CO")], "[Boeing|B] delivered 40 jets"),
    (FIRMS, "[Toledane|C6] cut its forecast."),
    (FIRMS, "Buying more $[DNMK|C2] before earnings"),
    (PROTEINS, "[Velorin-α|P1] binds the receptor."),
    (SATELLITES, "[Kestrava III|S3] sent its first pictures."),
    (VEHICLES, "Two [Tarvo Canaries|V2] broke down."),
    (LANGUAGES, "The compiler is written in [Q++|K2]."),
    (VILLAGES, "He was born in [Lodzyn|L3] and grew up in [Grunwohr|L1]."),
    (TOWNS, "The plant is in [Marlow Springs|L2], [TX|S1]."),
    (TOWNS, "Floods closed the schools of [Marlow Springs|L1] on Monday."),
    (FIRMS, "Brevik Steelworks Ltd has no link to the case."),
    (
        SURNAMED,
        "Coach Susan Hartwell said the team would travel to [Dayton|T2]. Hartwell was hopeful.",
    ),
]


@pytest.fixture(scope="module")
def starter(starter_encoder):
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config={"precision": "fp32"})
    return nlp


def linked_to(nlp, rows):
    kb = DiskKB(nlp.vocab)
    for id, *fields in rows:
        kb.add(id, **dict(zip(("name", "aliases", "description", "count"), fields, strict=False)))
    nlp.get_pipe("he2eel").set_kb(kb)
    return nlp


def bare(mention):
    """A span may take in a `$`, or leave out a legal form."""
    return (
        mention.removeprefix("$")
        .removesuffix(" Limited")
        .removesuffix(" Company")
        .removesuffix(" Co")
    )


@pytest.mark.parametrize(("rows", "marked"), CASES, ids=[marked[:40] for _, marked in CASES])
def test_it_makes_these_links_and_no_others(starter, rows, marked):
    text, spans = tiny.record(marked).values()
    doc = linked_to(starter, rows)(text)
    made = [(bare(mention), id) for mention, id in tiny.links(doc) if id != "NIL"]
    assert made == [(bare(text[span["start"] : span["end"]]), span["kb_id"]) for span in spans]


def test_with_a_table_of_terms_ordinary_words_are_no_entities(starter):
    text = "The short report on kidney stones was read at the hearing, and nobody objected."
    assert not linked_to(starter, SIGNS)(text).ents


def matched(nlp, name, **options):
    (result,) = nlp.get_pipe("he2eel").match([name], top_k=50, **options)
    return result["kb_id"], result["score"], [c["id"] for c in result["candidates"]]


@pytest.mark.parametrize(
    ("names", "other"),
    [
        (["山西"], "陕西"),
        (["北京"], "背景"),
        (["郁南"], "越南"),
        (["山西省人民医院"], "陕西省人民医院"),
        (["国家图书馆"], "陕西省人民医院"),
        (["北京师范大学"], "南京师范大学"),
        (["Shanxi", "山西"], "陕西"),
        (["趙偉"], "赵玮"),
        (["حسن"], "حصن"),
        (["Уголь"], "Угол"),
        (["ใหม่"], "ไหม"),
        (["טבע"], "תבע"),
        (["C"], "C#"),
        (["C"], "C++"),
    ],
)
def test_different_words_of_one_script_are_different_names(starter, names, other):
    linked_to(starter, [("E1", names[0], names[1:]), ("E2", "Brevik Foods")])
    assert matched(starter, names[-1])[0] == "E1"
    assert matched(starter, other)[0] == "NIL"
    if not other.isascii():
        assert "E1" not in dict(tiny.links(starter(f"We saw {other} today."))).values()


@pytest.mark.parametrize(
    ("name", "respelt"),
    [
        ("Москва", "Moskva"),
        ("Athina", "Αθήνα"),
        ("陕西", "陝西"),
        ("臺灣銀行", "台湾银行"),
        ("Ґалаґан", "Галаґан"),
        ("Michael", "Michal"),
        ("Má", "Mà"),
    ],
)
def test_a_transliteration_is_never_sure_and_gives_way_to_the_name_itself(starter, name, respelt):
    id, score, _ = matched(linked_to(starter, [("E1", name)]), respelt)
    assert id == "E1" and score < 0.9
    assert matched(linked_to(starter, [("E1", name), ("E2", respelt)]), respelt)[0] == "E2"


@pytest.mark.parametrize("name", ["Marlow", "Marlow (town {})", "Marlow City"])
def test_among_many_namesakes_the_commonest_and_the_one_named_are_reached(starter, name):
    kb = DiskKB(starter.vocab)
    with kb.store.edit() as writer:
        for n in range(600):
            writer.put_entity(f"A{n}", name=name.format(n), description="Village in Ohio")
            writer.put_entity(f"B{n}", name=f"Town{n} City")
        writer.put_entity("big", name=name.format(600), description="City in Ohio", count=100_000)
        writer.put_entity("far", name=name.format(601), description="Village in Tasmania")
        writer.put_entity("lake", name=name.format(602), types=["lake"])
    starter.get_pipe("he2eel").set_kb(kb)
    assert matched(starter, "Marlow")[2][0] == "big"
    assert "far" in matched(starter, "Marlow", contexts=["Tasmania"])[2][:2]
    assert "far" in tiny.offered(starter, "[Marlow|] was cut off by floods in Tasmania.")
    if name == "Marlow":
        assert matched(starter, "Marlow", types=["lake"])[0] == "lake"


def test_the_commonest_is_reached_whatever_its_qualifier_weighs(starter):
    rows = [(f"A{n}", f"Salem, Ward {n % 5}") for n in range(40)]
    rows += [(f"B{n}", f"Town{n}, Ward {n % 5}") for n in range(400)]
    linked_to(starter, [*rows, ("big", "Salem, Oregon", [], "", 100_000)])
    assert "big" in matched(starter, "Salem")[2]


def test_namesakes_are_told_apart(starter):
    starter.get_pipe("he2eel").set_kb(NAMESAKES / "entities.csv")
    examples = spacy.registry.readers.get("spacy_he2eel.Corpus.v1")(str(NAMESAKES / "test.jsonl"))
    assert starter.evaluate(list(examples(starter)))["link_f"] >= 0.95
