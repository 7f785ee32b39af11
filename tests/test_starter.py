"""The model that comes with the package, and the adapter format that holds it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import spacy
import torch

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.pipeline.starter import read_starter, write_starter

ROOT = Path(__file__).parent.parent


def starter(**config):
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config=config)
    return nlp


def test_the_starter_is_a_clear_error_until_it_ships(table):
    nlp = starter(kb=str(table))
    for use in (lambda: nlp("Norvik rose."), nlp.initialize):
        with pytest.raises(He2eelError, match=r"no starter model.*`pretrained`"):
            use()


def test_a_folder_with_another_encoder_or_none_is_refused(
    load, bert, longformer, tmp_path, monkeypatch
):
    linker = load(device="cpu").get_pipe("he2eel")
    write_starter(linker.agent, linker.tuning, tmp_path / "a", encoder=str(bert), rank=1)
    causes = {longformer: "other weights", tmp_path: "Cannot load", tmp_path / "b": "no folder"}
    for folder, cause in causes.items():
        monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(folder))
        with pytest.raises(He2eelError, match=f"{cause}.*hf download"):
            read_starter(tmp_path / "a")


def test_an_adapter_restores_the_agent_as_far_as_its_rank_allows(load, bert, tmp_path, monkeypatch):
    monkeypatch.delenv("HE2EEL_STARTER_ENCODER", raising=False)
    linker = load(device="cpu").get_pipe("he2eel")
    weights, errors = linker.agent.state_dict(), []
    for rank in (1, linker.agent.encoder.width - 1):
        write_starter(linker.agent, linker.tuning, tmp_path / "a", encoder=str(bert), rank=rank)
        agent, tuning = read_starter(tmp_path / "a")
        assert (tuning, agent.labels) == (linker.tuning, linker.agent.labels)
        assert torch.equal(
            agent.encoder.reduced_piece_table(), linker.agent.encoder.reduced_piece_table()
        )
        errors.append(max((weights[k] - v).abs().max() for k, v in agent.state_dict().items()))
    assert errors[1] < 0.02 < errors[0]


def test_the_wheel_holds_every_data_file(tmp_path):
    source, skipped = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "spacy_he2eel", source / "spacy_he2eel", ignore=skipped)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    data = [p for p in (source / "spacy_he2eel").rglob("*.*") if p.suffix != ".py"]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    assert {path.relative_to(source).as_posix() for path in data} <= set(names)
