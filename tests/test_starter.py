"""The model that comes with the package, and the adapter format that holds it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import spacy
import tiny
import torch

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.pipeline.starter import WEIGHTS, read_starter, write_starter

ROOT = Path(__file__).parent.parent
BANK, SHIPPER = "Norvik raised its mortgage rates.", "Norvik sent two more container ships."


def starter(**config):
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config=config)
    return nlp


@pytest.mark.usefixtures("starter_encoder")
class TestWithTheRealEncoder:
    def test_it_links_to_a_table_and_then_opens_with_no_encoder(
        self, table, tmp_path, monkeypatch, device
    ):
        nlp = starter(kb=str(ROOT / "corpus/entities.csv"), device=device)
        docs = list(nlp.pipe([BANK, SHIPPER, "Shares in Grellix Holdings fell.", ""]))
        assert [[e.kb_id_ for e in doc.ents] for doc in docs] == [["E1"], ["E2"], ["NIL"], []]
        assert docs[0].ents[0].label_ == "ORG"
        nlp.to_disk(tmp_path / "saved")
        monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(tmp_path / "gone"))
        assert tiny.links(spacy.load(tmp_path / "saved")(BANK)) == [("Norvik", "E1")]

    def test_with_no_kb_it_warns_once_and_links_to_the_demo(self):
        nlp = starter()
        with pytest.warns(UserWarning, match="demo") as warned:
            docs = [nlp("Marie Curie worked in Paris.") for _ in range(2)]
        assert len(warned) == 1
        assert [ent.kb_id_ for ent in docs[1].ents] == ["marie-curie", "paris"]

    def test_the_fine_tuning_config_starts_from_it(self, tmp_path, device):
        marked = [BANK.replace("Norvik", "[Norvik|E1|BANK]"), "[Norvik|E2|FLEET] ordered tankers."]
        corpus = tiny.write_corpus(tmp_path / "train.spacy", marked)
        log = tiny.train(
            ROOT / "configs/fine-tune.cfg",
            tmp_path / "output",
            *("--paths.kb", ROOT / "corpus/entities.csv"),
            *("--paths.train", corpus, "--paths.dev", corpus),
            *("--stages.supervised.epochs", 1, "--stages.rl.steps_per_epoch", 1),
            device=device,
        )
        assert log[-1]["link_f"] == 1  # One step from scratch would find nothing.


def test_with_no_network_and_no_cache_the_error_says_what_to_do(table, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.delenv("HE2EEL_STARTER_ENCODER", raising=False)
    with pytest.raises(He2eelError, match=r"hf download .*MiniLM.*HE2EEL_STARTER_ENCODER"):
        starter(kb=str(table))(BANK)


def test_a_folder_with_another_encoder_or_none_is_refused(table, bert, tmp_path, monkeypatch):
    causes = {bert: "other weights", tmp_path: "Cannot load", tmp_path / "absent": "no folder"}
    for folder, cause in causes.items():
        monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(folder))
        with pytest.raises(He2eelError, match=cause):
            starter(kb=str(table))(BANK)


def test_an_adapter_restores_the_agent_in_half_precision(load, tmp_path, monkeypatch):
    monkeypatch.delenv("HE2EEL_STARTER_ENCODER", raising=False)
    linker = load(device="cpu").get_pipe("he2eel")
    write_starter(linker.agent, linker.tuning, tmp_path / "adapter")
    agent, tuning = read_starter(tmp_path / "adapter")
    assert (tuning, agent.describe()) == (linker.tuning, linker.agent.describe())
    assert torch.equal(agent.word_vectors, linker.agent.word_vectors)  # A KB's index still fits.
    torch.testing.assert_close(agent.state_dict(), linker.agent.state_dict(), atol=1e-4, rtol=1e-3)


def test_an_adapter_may_keep_some_of_the_layers(table, tmp_path, monkeypatch):
    monkeypatch.delenv("HE2EEL_STARTER_ENCODER", raising=False)
    deep, nlp = tiny.save_encoder(tmp_path / "deep", kind="bert", n_layers=3), spacy.blank("xx")
    linker = nlp.add_pipe("he2eel", config=tiny.linker_config(deep, table))
    nlp.initialize()
    linker.agent.keep_layers([0, 2])
    write_starter(linker.agent, linker.tuning, tmp_path / "adapter")
    restored = read_starter(tmp_path / "adapter")[0].encoder.transformer
    torch.testing.assert_close(
        restored.state_dict(), linker.agent.encoder.transformer.state_dict(), atol=0, rtol=0
    )


def test_the_wheel_holds_the_starter_and_the_templates(tmp_path):
    source, skipped = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "spacy_he2eel", source / "spacy_he2eel", ignore=skipped)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    data = [p for p in (source / "spacy_he2eel").rglob("*.*") if p.suffix != ".py"]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    assert {path.relative_to(source).as_posix() for path in data} <= set(names)
    assert "spacy_he2eel/starter/starter.safetensors" in names
    assert WEIGHTS.stat().st_size < 30_000_000
