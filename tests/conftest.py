import gc
import os
import subprocess
import sys
import uuid
import warnings
from functools import partial
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # Read when transformers is imported.

import pytest
import smart_open
import spacy
import tiny
import torch
from hypothesis import settings

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.pipeline.starter import read_starter

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # As the command does.
torch.set_num_threads(1)  # Tiny models only lose by more.

_NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def pytest_collection_modifyitems(items):
    """Tests that fork go first, while the process is small. No slow file is left for the end."""
    first = ("test_faults.py", "test_saving.py", "test_limits.py", "test_stopping.py")
    items.sort(key=lambda item: item.path.name not in first)


def pytest_collection_finish():
    gc.freeze()  # Or each collection goes through the libraries' objects, and a fork copies them.


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=_NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    spacy.util.fix_random_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _not_the_users_cache(tmp_path_factory):
    """For the fixtures that outlast a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HE2EEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("HE2EEL_CACHE_MB", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could tell the difference. A killed process loses nothing that it wrote."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory):
    """Each test's own cache folder, which does not exist yet."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:  # A test may undo its own `monkeypatch`.
        patch.setenv("HE2EEL_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("bert"), kind="bert")


@pytest.fixture(scope="session")
def starter_encoder():
    """In Hugging Face's cache, which this process may read and not fill."""
    load = "from spacy_he2eel.pipeline.starter import read_starter; read_starter()"
    try:
        read_starter()
    except He2eelError:
        online = {**os.environ, "HF_HUB_OFFLINE": "0"}
        subprocess.run([sys.executable, "-c", load], env=online, check=True)


@pytest.fixture(scope="session")
def longformer(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("longformer"), kind="longformer")


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "entities.csv"
    path.write_text(tiny.ENTITIES, encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def run(tmp_path_factory, bert, device):
    """The output folder of `he2eel train`, through all three stages."""
    folder = tmp_path_factory.mktemp("run")
    config = tiny.write_project(
        folder,
        encoder=bert,
        entities=tiny.ENTITIES,
        train=tiny.sentences(240, seed=0),
        dev=tiny.sentences(24, seed=1),
        settings={"stages.pretrain.epochs": 1, "stages.supervised.epochs": 4},
    )
    tiny.train(config, folder / "output", device=device)
    return folder / "output"


@pytest.fixture(scope="session")
def trained(run):
    """The folder of a pipeline that has learned the tiny world."""
    return run / "model-last"


@pytest.fixture(scope="session")
def every_part(tmp_path_factory, bert):
    """The folder of one that also generates names and rereads. It has learned to find mentions."""
    folder = tmp_path_factory.mktemp("every_part")
    (folder / "entities.csv").write_text(tiny.ENTITIES, encoding="utf-8")
    settings = tiny.linker_config(bert, folder / "entities.csv", **tiny.EVERY_PART)
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={**settings, "device": "cpu"})
    examples = tiny.examples(nlp, tiny.sentences(12, seed=0))
    optimizer = nlp.initialize(lambda: examples)
    optimizer.learn_rate = 0.01
    for _ in range(25):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(folder / "saved")
    return folder / "saved"


@pytest.fixture
def load(trained, device):
    """Opens a new copy of the trained pipeline, with these settings."""
    return lambda **settings: tiny.load(trained, **{"device": device, **settings})


@pytest.fixture
def nlp(load):
    return load()


@pytest.fixture
def linker(nlp):
    return nlp.get_pipe("he2eel")


@pytest.fixture
def untrained(bert, table, device):
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={**tiny.linker_config(bert, table), "device": device})
    nlp.initialize()
    return nlp


@pytest.fixture
def released(device):
    """Opens the first release's pipeline, which tries a shortlist first and has no word index."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*W095")  # spaCy's own, of another spaCy version.
        yield partial(tiny.load, Path(__file__).parent / "releases/0.1/pipeline", device=device)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file of this name, compressed if the name says so."""

    def write(name, content):
        with smart_open.open(tmp_path / name, "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
