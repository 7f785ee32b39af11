"""OBO, OBO Graphs, OWL and SKOS as entity tables."""

import json
import socket

import pytest
from test_published_tables import entity, names, opened

from spacy_he2eel.errors import He2eelError

OBO = r"""format-version: 1.2
import: http://localhost/other.obo

[Term]
id: XO:1
name: Sign

[Term]
id: XO:2
name: Fit {2} ! a comment
alt_id: XO:20
def: "A \"sudden\" attack! Brief." [http://localhost/a b]
synonym: "Spasm" EXACT layperson [] {source="x"}
synonym: "Turn" []
is_a: XO:1 ! Sign

[Term]
id: XO:3
name: obsolete Attack
alt_id: XO:30
is_obsolete: true
replaced_by: XO:2

[Term]
id: XO:4
is_obsolete: true
replaced_by: XO:3
[Term]
name: Onset
id: XO:5

[Typedef]
id: part_of
name: part of
"""
XML = """<?xml version="1.0"?>
<!DOCTYPE rdf:RDF [
<!ENTITY obo "http://purl.obolibrary.org/obo/"> <!ENTITY xo "&obo;XO_">
]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:obo="&obo;"
 xmlns:rdfs="http://www.w3.org/2000/01/rdf-schema#" xmlns="http://www.w3.org/2002/07/owl#"
 xmlns:o="http://www.geneontology.org/formats/oboInOwl#">
<Ontology rdf:about="&obo;xo.owl">
 <imports rdf:resource="http://localhost/other.owl"/><rdfs:label>XO</rdfs:label></Ontology>
<ObjectProperty rdf:about="&obo;BFO_50"><rdfs:label>part of</rdfs:label></ObjectProperty>
<Class rdf:about="&xo;1"><rdfs:label>Sign</rdfs:label><rdfs:comment>To do</rdfs:comment></Class>
<Class rdf:about="&xo;2"><rdfs:label xml:lang="en">Fit {2}</rdfs:label>
 <rdfs:label xml:lang="de">Anfall</rdfs:label><o:hasAlternativeId>XO:20</o:hasAlternativeId>
 <obo:IAO_0000115 rdf:parseType="Literal">A &quot;sudden" <b>attack</b>! Brief.</obo:IAO_0000115>
 <o:hasExactSynonym>Spasm</o:hasExactSynonym><o:hasRelatedSynonym>Turn</o:hasRelatedSynonym>
 <rdfs:subClassOf rdf:resource="&xo;1"/><rdfs:subClassOf><Restriction/></rdfs:subClassOf></Class>
<Class rdf:about="&xo;3"><deprecated>true</deprecated><obo:IAO_0100001>XO:2</obo:IAO_0100001>
 <o:hasAlternativeId>XO:30</o:hasAlternativeId></Class>
<Class rdf:about="&xo;4"><deprecated>true</deprecated>
 <obo:IAO_0100001 rdf:resource="&xo;3"/></Class>
<Class rdf:about="&xo;5"><rdfs:label>Onset</rdfs:label></Class>
</rdf:RDF>
"""
TURTLE = """<http://purl.obolibrary.org/obo/xo.owl> a <http://www.w3.org/2002/07/owl#Ontology> .
@prefix : <http://purl.obolibrary.org/obo/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix o: <http://www.geneontology.org/formats/oboInOwl#> .
:xo.owl owl:imports <http://localhost/other.owl> .
:XO_1 a owl:Class; rdfs:label "Sign" . :XO_5 a owl:Class; rdfs:label "Onset"@en-GB .
:XO_2 a owl:Class; rdfs:label "Fit {2}"; rdfs:subClassOf :XO_1; o:hasAlternativeId "XO:20";
  :IAO_0000115 'A "sudden" attack! Brief.'; o:hasExactSynonym "Spasm", "Turn" .
:XO_3 a owl:Class; owl:deprecated true; :IAO_0100001 :XO_2; o:hasAlternativeId "XO:30" .
:XO_4 a owl:Class; owl:deprecated true; :IAO_0100001 "XO:3" .
"""
XO, IN_OWL = "http://purl.obolibrary.org/obo/XO_", "http://www.geneontology.org/formats/oboInOwl#"


def node(number, label=None, *, alt_id=None, replaced_by=None, **meta):
    pairs = {f"{IN_OWL}hasAlternativeId": alt_id, XO.replace("XO_", "IAO_0100001"): replaced_by}
    meta["basicPropertyValues"] = [{"pred": pred, "val": v} for pred, v in pairs.items() if v]
    return {"id": f"{XO}{number}", "lbl": label, "type": "CLASS", "meta": meta}


NODES = [
    node(1, "Sign", comments=["To do"]),
    node(2, "Fit {2}", alt_id="XO:20", definition={"val": 'A "sudden" attack! Brief.'}),
    node(3, "obsolete Attack", alt_id="XO:30", replaced_by="XO:2", deprecated=True),
    node(4, replaced_by=f"{XO}3", deprecated=True),
    node(20, replaced_by=f"{XO}2", deprecated=True),
    {"id": f"{XO}5", "lbl": "Onset"},
    {"id": f"{XO}6", "type": "CLASS"},
    {"id": f"{XO}7", "lbl": "has part", "type": "PROPERTY"},
    {"id": f"{XO}8", "lbl": "part of"},
]
EDGES = [
    {"sub": f"{XO}2", "pred": "is_a", "obj": f"{XO}1"},
    {"sub": f"{XO}5", "pred": f"{XO}8", "obj": f"{XO}1"},
]
SYNONYMS = [{"pred": "hasExactSynonym", "val": "Spasm"}, {"val": "Turn"}]
GRAPHS = {
    "graphs": [
        {"id": "xo"},
        {"nodes": NODES, "edges": EDGES},
        {"nodes": [node(2, synonyms=SYNONYMS)]},
    ]
}
SKOS = """@prefix : <http://example.org/> . @prefix s: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
:all a s:ConceptScheme; s:prefLabel "Crops"@en .
:grain a s:Concept; s:prefLabel "grain"@en, "Getreide"@de; s:narrower :rye .
:rye a s:Concept; xl:prefLabel [xl:literalForm "rye"@en], [xl:literalForm "Roggen"@de];
  s:altLabel "Secale", "Korn"@de; s:definition "A grass"@en, "Ein Gras"@de .
:oat s:prefLabel "oat"@en; s:broader :grain .
"""


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("A reader fetches nothing"))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obo", OBO),
        ("a.obo.gz", OBO.replace("\n", "\r\n")),
        ("a.owl", XML),
        ("a.owl", TURTLE),
        ("a.json", json.dumps(GRAPHS, indent=2)),
        ("a.json.gz", json.dumps(GRAPHS)),
    ],
    ids=["obo", "gz", "xml", "turtle", "graphs", "graphs on a line"],
)
def test_each_form_gives_the_same_kb(write, name, content):
    store = opened(table := write(name, content))
    assert names(store) == {
        "XO:1": ["Sign"],
        "XO:2": ["Fit {2}", "Spasm", "Turn"],
        "XO:5": ["Onset"],
    }
    assert [entity(store, id).description for id in ("XO:1", "XO:2")] == [
        "",
        'A "sudden" attack! Brief.',
    ]
    assert {store.resolve_id(f"XO:{n}") for n in (20, 3, 30, 4)} == {"XO:2"}
    assert set(names(opened(table, branch="XO:1"))) == {"XO:1", "XO:2"}
    both = ["XO:20", "http://purl.obolibrary.org/obo/XO_5"]
    assert set(names(opened(table, branch=both))) == {"XO:2", "XO:5"}
    with pytest.raises(He2eelError, match="no term 'XO:9'"):
        opened(table, branch="XO:9")


def test_skos_in_a_chosen_language(write):
    table, iri = write("a.ttl", SKOS), "http://example.org/{}".format
    found = names(opened(table, branch=iri("grain")))
    assert found == {iri("grain"): ["grain"], iri("rye"): ["rye", "Secale"], iri("oat"): ["oat"]}
    with pytest.warns(UserWarning, match=r"want of a label: 1 \(http://example.org/oat"):
        store = opened(table, language="de")
    assert names(store)[iri("rye")] == ["Roggen", "Korn", "Secale"]
    assert entity(store, iri("rye")).description == "Ein Gras"
    with pytest.raises(He2eelError, match=r"languages: de, en.*--kb-option"):
        opened(table, language="fr")


def test_a_definition_may_be_a_node_of_its_own(write):
    turtle = f"""{SKOS} @prefix e: <http://data.europa.eu/esco/model#> .
    @prefix d: <http://purl.org/dc/terms/> . @prefix x: <http://www.w3.org/2001/XMLSchema#> .
    :grain d:description :de, :en .
    :de a e:NodeLiteral; e:language "de"^^x:language; e:nodeLiteral "Aus Samen" .
    :en a e:NodeLiteral; e:language "en"^^x:language; e:nodeLiteral "Of seeds" .
    :oat s:prefLabel "Hafer"@de;
      s:definition [<http://www.w3.org/2000/01/rdf-schema#label> "Avena"] .
    """
    for language, text in (("en", "Of seeds"), ("de", "Aus Samen")):
        store = opened(write("a.ttl", turtle), language=language)
        found = [entity(store, f"http://example.org/{id}").description for id in ("grain", "oat")]
        assert (found, len(store)) == ([text, "Avena"], 3)
    with pytest.warns(UserWarning, match=r"definition is a node.*: 1 \(http://example.org/grain"):
        opened(write("a.ttl", turtle.replace("e:nodeLiteral", ":says")))


def test_an_ontology_with_no_labels_is_named_by_its_iris(write):
    table = write("a.ttl", "<#RyeBread> a <http://www.w3.org/2002/07/owl#Class> .")
    assert names(opened(table)) == {"#RyeBread": ["Rye Bread"]}


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.obo", "[Term]\nid: A:1\ndef: no quotes\n", "line 3: .*not valid OBO"),
        ("a.obo", "\n[Term]\nname: A\n", "line .: the term has no id"),
        ("a.owl", XML[:-20], r"line \d+: not XML"),
        ("a.owl", XML.replace("<!ENTITY", f'<!ENTITY e0 "ha">{LAUGHS}<!ENTITY', 1), "limit of"),
        ("a.owl", XML.replace('"&obo;XO_"', 'SYSTEM "other.txt"'), "line 3: .*external"),
        ("a.owl", '<Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', "OWL/XML.*RDF/XML"),
        ("a.owl", "Prefix(:=<http://example.org/>)", "functional"),
        ("a.jsonld", '{"@context": "http://localhost/context"}', "JSON-LD"),
        ("a.xml", '<?xml version="1.0"?><firms/>', "not RDF"),
        ("a.ttl", SKOS + ":a :b .", "line 8: not Turtle"),
        ("a.json", '{"graphs": [{"nodes": [{"id": "A", "meta": "B"}]}]}', "record 1: .*meta"),
        ("a.json", '{"graphs": [{"nodes": [{"lbl": "A"}]}]}', "record 1: the node has no id"),
    ],
    ids=range(12),
)
def test_the_cause_is_named(write, name, content, message):
    with pytest.raises(He2eelError, match=rf"{name}.*{message}"):
        opened(write(name, content))


def test_what_does_not_apply_to_an_ontology_is_refused(write):
    with pytest.raises(He2eelError, match=r"OBO file.*language"):
        opened(write("a.obo", OBO), language="de")
    with pytest.raises(He2eelError, match="no columns"):
        opened(write("a.owl", XML), {"id": "label"})


def test_a_few_labels_do_not_cost_the_other_terms_their_names(write):
    turtle = """@prefix : <urn:x#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    @prefix in: <http://www.geneontology.org/formats/oboInOwl#> .
    :a a rdfs:Class; rdfs:label "Node"; in:hasDefinition "A step" .
    :ForkNode a rdfs:Class . :JoinNode a rdfs:Class . :XO_0001 a rdfs:Class ."""
    with pytest.warns(UserWarning, match="want of a label: 1 .*XO_0001"):
        store = opened(write("a.ttl", turtle))
    assert sorted(names(store).values()) == [["Fork Node"], ["Join Node"], ["Node"]]
    assert entity(store, "urn:x#a").description == "A step"
