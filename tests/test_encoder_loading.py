"""No encoder brings code from the Hub, and the starter's is the one that it was trained on."""

import io
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import spacy
import tiny
import transformers
from simulated_gpu import simulated_gpus

from spacy_he2eel.agent.hugging_face import describe_encoder, encoder_as_described, load_encoder
from spacy_he2eel.errors import He2eelError

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
KERNEL = "kernels-community/flash-attn2"
KERNEL_SETTINGS = [
    {"attn_implementation": KERNEL},
    {"_attn_implementation": KERNEL},
    {"attn_implementation": {"": KERNEL}},
    {"attn_implementation": "flash_attention_2"},
    {"experts_implementation": "sonicmoe"},
]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | changes))


def blank(encoder, table, **model):
    config = tiny.linker_config(encoder, table)
    config["model"] |= model
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config={**config, "device": "cuda"})
    return nlp


def assert_trains_with_no_kernel(nlp):
    """The tests are offline, so that fetching a kernel fails."""
    linker = nlp.get_pipe("he2eel")
    linker.update(tiny.examples(nlp, tiny.sentences(2, seed=0)), sgd=nlp.create_optimizer())
    linker(nlp.make_doc("Norvik rose."))
    assert linker.agent.device.type == "cuda"
    assert not any(getattr(module, "use_kernels", False) for module in linker.agent.modules())
    assert linker.agent.encoder.transformer.config._attn_implementation == "sdpa"


class TestKernels:
    @pytest.fixture(autouse=True)
    def _gpus(self):
        with simulated_gpus():
            yield

    @pytest.mark.parametrize("settings", [{}, *KERNEL_SETTINGS], ids=str)
    def test_a_folder_brings_none(self, bert, table, tmp_path, settings):
        folder = shutil.copytree(bert, tmp_path / "encoder")
        edit(folder / "config.json", **settings)
        nlp = blank(folder, table)
        nlp.initialize()
        assert_trains_with_no_kernel(nlp)
        nlp.to_disk(tmp_path / "saved")
        assert_trains_with_no_kernel(tiny.load(tmp_path / "saved"))

    def test_encoder_from_copies_none(self, bert, table):
        nlp = blank(bert, table)
        model = {"name": str(bert), "get_spans": tiny.MODEL["get_spans"]}
        source = nlp.add_pipe("transformer", config={"model": model})
        source.initialize(lambda: tiny.examples(nlp, ["it rained"]), nlp=nlp)
        theirs = source.model.transformer
        theirs.config._attn_implementation = KERNEL
        nlp.get_pipe("he2eel").initialize(list, nlp=nlp, encoder_from="transformer")
        assert_trains_with_no_kernel(nlp)
        assert theirs.config._attn_implementation == KERNEL

    @pytest.mark.parametrize("settings", KERNEL_SETTINGS, ids=str)
    def test_a_saved_description_or_an_override_brings_none(self, bert, settings):
        description = describe_encoder(*load_encoder(str(bert), {}))
        description["encoder"] |= settings
        for encoder, _ in (encoder_as_described(description), load_encoder(str(bert), settings)):
            assert encoder.config._attn_implementation == "sdpa"

    def test_torchs_own_attention_may_still_be_chosen(self, bert):
        encoder, _ = load_encoder(str(bert), {"attn_implementation": "eager"})
        assert encoder.config._attn_implementation == "eager"

    @pytest.mark.parametrize(
        "settings", [{"quantization_config": {"quant_method": "eetq"}}, {"model_type": "yoso"}]
    )
    def test_an_encoder_that_fetches_its_own_is_refused(self, bert, table, tmp_path, settings):
        folder = shutil.copytree(bert, tmp_path / "encoder")
        edit(folder / "config.json", **settings)
        with pytest.raises(He2eelError, match="download code"):
            blank(folder, table).initialize()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_loading_draws_its_bar_only_on_a_terminal(bert, monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    load_encoder(str(bert), {})
    assert ("Loading weights" in stderr.getvalue()) == is_terminal
    transformers.AutoModel.from_pretrained(bert)
    assert "Loading weights" in stderr.getvalue()  # Other people's loads are as they were.


def scores(table):
    nlp = spacy.blank("en")
    nlp.add_pipe("he2eel", config={"kb": str(table)})
    return tiny.scored_links(nlp("Norvik Bank raised its rates."))


def test_the_advice_names_the_revision(table, tmp_path, monkeypatch):
    monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(tmp_path / "absent"))
    with pytest.raises(He2eelError, match=f"hf download {MINILM} --revision {REVISION} "):
        scores(table)


@pytest.mark.usefixtures("starter_encoder")
class TestTheStartersEncoder:
    @pytest.fixture
    def snapshot(self, monkeypatch):
        monkeypatch.delenv("HE2EEL_STARTER_ENCODER", raising=False)
        config = huggingface_hub.try_to_load_from_cache(MINILM, "config.json", revision=REVISION)
        return Path(config).parent

    @pytest.fixture
    def folder(self, snapshot, tmp_path, monkeypatch):
        """As `hf download` leaves it."""
        folder = tmp_path / "encoder"
        shutil.copytree(snapshot, folder, ignore=shutil.ignore_patterns("model.safetensors"))
        (folder / "model.safetensors").symlink_to(snapshot / "model.safetensors")
        monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(folder))
        return folder

    def test_it_may_be_downloaded_or_saved_anew(self, folder, table, tmp_path, monkeypatch):
        expected = scores(table)
        for kind in (transformers.AutoModel, transformers.AutoTokenizer):
            kind.from_pretrained(folder).save_pretrained(tmp_path / "saved")
        monkeypatch.setenv("HE2EEL_STARTER_ENCODER", str(tmp_path / "saved"))
        assert scores(table) == expected != []

    @pytest.mark.parametrize(
        ("file", "changes"),
        [
            ("tokenizer_config.json", {"do_lower_case": False}),
            ("tokenizer_config.json", {"strip_accents": False}),
            ("tokenizer_config.json", {"tokenize_chinese_chars": False}),
            ("tokenizer_config.json", {"additional_special_tokens": ["norvik"]}),
            ("config.json", {"hidden_act": "relu"}),
            ("config.json", {"layer_norm_eps": 1e-3}),
            ("config.json", {"num_attention_heads": 6}),
            ("config.json", {"is_decoder": True}),
        ],
        ids=str,
    )
    def test_other_settings_are_refused(self, folder, table, file, changes):
        edit(folder / file, **changes)
        with pytest.raises(He2eelError, match="another tokenizer or config"):
            scores(table)

    def test_another_vocabulary_is_refused(self, folder, table):
        model = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"]
        vocab = model["vocab"]
        vocab["bank"], vocab["ship"] = vocab["ship"], vocab["bank"]
        edit(folder / "tokenizer.json", model=model)
        with pytest.raises(He2eelError, match="another tokenizer or config"):
            scores(table)

    def test_a_full_cache_asks_nothing_of_a_hub_that_is_down(self, snapshot, table):
        asked = []

        class Unavailable(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.send_error(503)

            do_HEAD = do_GET

        # The Hub's address is read on import, and this process is offline.
        link = (
            "import spacy, sys; nlp = spacy.blank('en'); "
            "nlp.add_pipe('he2eel', config={'kb': sys.argv[1]}); "
            "assert nlp('Norvik Bank raised its rates.').ents"
        )
        with HTTPServer(("127.0.0.1", 0), Unavailable) as hub:
            threading.Thread(target=hub.serve_forever, daemon=True).start()
            online = {
                "HF_HUB_OFFLINE": "0",
                "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
                "no_proxy": "127.0.0.1",
            }
            try:
                command = [sys.executable, "-c", link, table]
                subprocess.run(command, env=os.environ | online, check=True, timeout=120)
            finally:
                hub.shutdown()
        assert asked == []
