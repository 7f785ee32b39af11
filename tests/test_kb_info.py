"""`he2eel kb info`."""

import json
import subprocess
import sys

import pytest
import tiny

TABLE = "id,name,aliases,description\nE1,Norvik Bank,Norvik,Lender\nE2,Norvik Shipping,Norvik,\n"


@pytest.fixture
def kb(tmp_path):
    (entities := tmp_path / "entities.csv").write_text(TABLE)
    (aliases := tmp_path / "aliases.csv").write_text("alias,id,count\nNORVIK,E2,3\nUS,E1,2\n")
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", entities, "--aliases", aliases)
    return tmp_path / "kb"


def info(*arguments):
    return json.loads(tiny.he2eel("kb", "info", *arguments).stdout)


def test_without_a_string_it_prints_the_size(kb):
    assert info(kb).items() >= {"entities": 2, "with_description": 1, "aliases": 6}.items()


def test_an_alias_leads_to_its_entities_commonest_first(kb):
    shipper, bank = info(kb, "norvik")["by_alias"]
    assert (shipper["id"], shipper["aliases"], shipper["weight"]) == ("E2", ["NORVIK", "Norvik"], 3)
    assert (bank["name"], bank["description"]) == ("Norvik Bank", "Lender")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Norvik Shiping", {"misspelt": ["E2"]}),
        ("Bank", {"partly_matching": ["E1"]}),
        ("us", {}),
        ("%", {}),
        ("' OR 1 --", {}),
    ],
)
def test_a_string_that_is_no_alias(kb, text, expected):
    found = info(kb, text)
    assert found.pop("text") == text
    assert {way: [e["id"] for e in some] for way, some in found.items() if some} == expected


@pytest.mark.parametrize(
    "arguments",
    [("--help",), ("link", "--help"), ("kb", "info", "kb"), ("kb", "info", "entities.csv", "Bank")],
)
def test_these_start_without_torch(kb, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "spacy_he2eel", *arguments]
    run = subprocess.run(command, cwd=kb.parent, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported and imported.isdisjoint({"torch", "spacy", "transformers"})
