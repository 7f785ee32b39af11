"""With nothing else to go on, a name that one row alone has never links to another row."""

import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st

STEMS = ["Norvik", "Norvika", "Nordvik", "Brevik", "Sol", "Ostrel", "Air", "Royal", "Delta"]
TAILS = ["Cargo", "Air", "Airways", "Express", "Bank", "International", "Ltd", "2", "Norvik"]
names = st.builds(
    lambda stem, tails: " ".join([stem, *tails]),
    st.sampled_from(STEMS),
    st.lists(st.sampled_from(TAILS), max_size=2, unique=True),
)
tables = st.dictionaries(
    names,
    st.fixed_dictionaries(
        {
            "description": st.sampled_from(["", "Airline", "Maker of frozen meals"]),
            "count": st.sampled_from([None, 3, 5_000_000]),
        }
    ),
    min_size=2,
    max_size=12,
)


def others_linked(nlp, table, frame):
    """Each row's id is its name."""
    linker = nlp.get_pipe("he2eel")
    linker.set_kb([{"id": name, "name": name, **fields} for name, fields in table.items()])
    docs = nlp.pipe(map(frame.format, table))
    made = [(name, ent.kb_id_) for name, doc in zip(table, docs, strict=True) for ent in doc.ents]
    made += [(result["text"], result["kb_id"]) for result in linker.match(list(table))]
    return [(name, id) for name, id in made if id not in (name, "NIL")], made


@pytest.fixture(scope="module")
def starter(starter_encoder):
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel")
    return nlp


@settings(max_examples=25)
@given(tables, st.sampled_from(["{}", "{} said so on Monday.", "We have heard from {}, too."]))
def test_it_holds_for_the_starter(starter, table, frame):
    wrong, made = others_linked(starter, table, frame)
    assert not wrong
    assert any(name == id for name, id in made)


def test_it_holds_whatever_the_weights(untrained):
    table = {name: {} for name in ("Norvik", "Norvik Cargo", "Norvik Cargo Express", "Norvika")}
    untrained.get_pipe("he2eel").agent.high_level.output.bias.data.fill_(5)
    wrong, made = others_linked(untrained, table, "{}")
    assert made and not wrong


def test_a_fuller_name_in_the_text_is_something_to_go_on(starter):
    starter.get_pipe("he2eel").set_kb([{"id": n, "name": n} for n in ("Norvik", "Norvik Cargo")])
    doc = starter("Norvik Cargo lost a plane. Norvik gave no comment.")
    assert "Norvik Cargo" in [candidate["id"] for candidate in doc.ents[-1]._.kb_candidates]


def test_a_qualifier_is_something_to_go_on_only_if_the_text_has_it(starter):
    rows = [("Sol Air", "Peru"), ("Sol Air (Iran)", "Iran")]
    starter.get_pipe("he2eel").set_kb([{"id": n, "name": n, "description": d} for n, d in rows])
    docs = starter.pipe(["Sol Air said so.", "Sol Air said so to the Iranians."])
    offered = [{candidate["id"] for candidate in doc.ents[0]._.kb_candidates} for doc in docs]
    assert offered == [{"Sol Air"}, {"Sol Air", "Sol Air (Iran)"}]


def test_a_name_that_a_sentence_opens_with_by_chance_does_not_hide_the_one_inside(starter):
    rows = [("Paris", "Capital of France"), ("In Paris", "Album")]
    starter.get_pipe("he2eel").set_kb([{"id": n, "name": n, "description": d} for n, d in rows])
    assert [ent.kb_id_ for ent in starter("In Paris, the mayor resigned.").ents] == ["Paris"]
    name = "No. 4 (The Paris) Squadron"
    starter.get_pipe("he2eel").kb.add(name, name=name)
    assert "Paris" not in [ent.kb_id_ for ent in starter(f"{name} said so.").ents]
