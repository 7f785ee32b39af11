import json

import pytest
from typer.testing import CliRunner

from spacy_he2eel.cli.main import app
from spacy_he2eel.errors import He2eelError

ENTITIES = "id,name\nE1,Norvik Bank\nE2,Norvik Shipping\nE3,AIDS\nE4,Rose\n"
ALIASES = "alias,id,count\nNorvik,E1,2\nNorvik,E2,5\nNorvik Bank,E1,3\nAIDS,E3,3\n"


@pytest.fixture
def baseline(tmp_path, monkeypatch):
    """Runs the command on (text, {mention: kb_id}) pairs."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e.csv").write_text(ENTITIES)
    (tmp_path / "a.csv").write_text(ALIASES)
    CliRunner().invoke(app, "kb build kb --entities e.csv --aliases a.csv", catch_exceptions=False)

    def run(*, dev, data):
        for name, (text, links) in (("dev", dev), ("data", data)):
            spans = [
                {
                    "start": text.index(mention),
                    "end": text.index(mention) + len(mention),
                    "kb_id": id,
                }
                for mention, id in links.items()
            ]
            (tmp_path / f"{name}.jsonl").write_text(json.dumps({"text": text, "spans": spans}))
        command = "baseline kb data.jsonl --dev dev.jsonl --output out/metrics.json"
        metrics = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
        assert metrics == json.loads((tmp_path / "out" / "metrics.json").read_text())
        return metrics

    return run


def test_the_longest_match_takes_its_commonest_entity(baseline):
    example = ("Norvik , (Norvik Bank) .", {"Norvik": "E2", "Norvik Bank": "E1"})
    assert baseline(dev=example, data=example)["data"]["f1"] == pytest.approx(1)


def test_settings_come_from_dev_alone(baseline):
    metrics = baseline(
        dev=("Rose says norvik bank aids us.", {"norvik bank": "E1"}),
        data=("Rose has AIDS.", {"Rose": "E4", "AIDS": "E3"}),
    )
    assert metrics["settings"]["matching"] == "folded_except_acronyms"
    assert metrics["settings"]["min_count"] == 1
    assert metrics["dev"]["f1"] == pytest.approx(1)
    assert metrics["data"] == pytest.approx({"precision": 1, "recall": 0.5, "f1": 2 / 3})


@pytest.mark.filterwarnings("ignore:.*inside a word")
def test_a_link_on_gold_nil_is_wrong_and_gold_bounds_give_no_help(baseline):
    metrics = baseline(
        dev=("AIDS", {"AIDS": "E3"}),
        data=("Norviks, AIDS, Rose", {"Norvik": "E2", "AIDS": "E3", "Rose": "NIL"}),
    )
    assert metrics["data"] == pytest.approx({"precision": 0.5, "recall": 0.5, "f1": 0.5})


def test_dev_needs_links(baseline):
    with pytest.raises(He2eelError, match="no links"):
        baseline(dev=("AIDS", {}), data=("AIDS", {}))
