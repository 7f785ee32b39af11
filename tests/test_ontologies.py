"""OBO, OWL and SKOS as entity tables."""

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
    [("a.obo", OBO), ("a.obo.gz", OBO.replace("\n", "\r\n")), ("a.owl", XML), ("a.owl", TURTLE)],
    ids=["obo", "gz", "xml", "turtle"],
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
    ],
    ids=range(10),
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
