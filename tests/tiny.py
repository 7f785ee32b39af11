"""A tiny world for the tests: random encoders, a KB, labelled text and a training config."""

import re
import string
from pathlib import Path
from random import Random

import numpy as np
import spacy
import srsly
import torch
import transformers
from spacy.tokens import DocBin
from spacy.training import Example
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from typer.testing import CliRunner

from spacy_he2eel.candidates.batch import Document, Outcomes, Spans
from spacy_he2eel.cli.main import app
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.inference.high_level import View
from spacy_he2eel.learning.samples import Noise, Sample

CONFIGS = Path(__file__).parent.parent / "configs"
RELEASES = Path(__file__).parent / "releases"
INFERENCES = {
    "pipeline": {"inference": "pipeline"},
    "hierarchical": {"inference": "hierarchical"},
    "exact": {"inference": "hierarchical", "max_rounds": "exact"},
}
ENTITIES = """\
id,name,aliases,types,description
E1,Norvik Bank,Norvik,company,bank
E2,Norvik Shipping,Norvik,company,tanker
E3,Café Lumo,,,cafe
E4,Ada Lund,,person,singer
E5,Ada Lund,,person,judge
"""
# Labelled text is written [mention|id|label].
_ANYONE = [
    "[Norvik Bank|E1|ORG]",
    "[Norvik Shipping|E2|ORG]",
    "[Café Lumo|E3|FAC]",
    "[NORVIK BANK|E1|ORG]",
    "[Zorblat|NIL|ORG]",
]
_FRAMES = ["{} rose.", "Then {} rose.", "({}) rose.", "We met {}.", "{}’s profits rose."]
_FIXED = [
    "The singer [Ada Lund|E4|PERSON] sang.",
    "The judge [Ada Lund|E5|PERSON] ruled.",
    "[Norvik Shipping|E2|ORG] lost a tanker. [Norvik|E2|ORG] gave no comment.",
    "[Norvik Bank|E1|ORG] lost a tanker. [Norvik|E1|ORG] gave no comment.",
    "[Norvik Bank|E1|ORG] Tower opened on Monday.",
    "it rained",
]
TOWNS = [f"{start}{end}" for start in ("Ber", "Tor", "Lun", "Kal") for end in ("by", "sund", "mo")]
WORDS = sorted(
    set(re.findall(r"[^\W\d]{2,}", " ".join([ENTITIES, *_FRAMES, *_FIXED, *TOWNS])))
    | {"It", "Zorblat", "United", "won", "in", "In"}
)
MODEL = {
    "parts": ["word_matches", "entity_vectors"],  # As the starter has.
    "max_pieces": 64,
    "max_mention_words": 3,
    "hidden_width": 32,
    "name_width": 16,
    "get_spans": {
        "@span_getters": "spacy-transformers.strided_spans.v1",
        "window": 24,
        "stride": 16,
    },
}
# With what the paper's model has and the starter has not.
EVERY_PART = {"parts": ["word_matches", "entity_vectors", "name_generator"], "reread": True}
NO_NOISE = Noise(**dict.fromkeys(vars(Noise()), 0.0))


def save_encoder(folder, *, kind, n_layers=1):
    """A random BERT with WordPiece, or Longformer with byte-level BPE, that knows `WORDS`."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    if kind == "bert":
        chars = string.ascii_letters + string.digits + string.punctuation
        pieces = [*special, *chars, *(f"##{char}" for char in chars), *WORDS]
        backend = Tokenizer(models.WordPiece(_numbered(pieces), unk_token="[UNK]"))
        backend.normalizer = normalizers.NFC()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        options = {}
    else:
        special = ["<pad>", "<unk>", "<s>", "</s>"]
        pieces = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"Ġ{w}" for w in WORDS)]
        backend = Tokenizer(models.BPE(_numbered(pieces), [], ignore_merges=True))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        options = {"attention_window": 8}
    roles = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token"), special, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(pieces),
        hidden_size=32,
        num_hidden_layers=n_layers,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=66,
        pad_token_id=0,
        **options,
    )
    torch.manual_seed(0)
    encoder = transformers.AutoModel.from_config(config)
    # Random ones would have to be unlearned for each place in a window.
    torch.nn.init.zeros_(encoder.embeddings.position_embeddings.weight)
    encoder.save_pretrained(folder)
    return folder


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def sentences(n_texts, *, seed):
    """Marked texts about the KB, with their mentions at many places in a window."""
    rng = Random(seed)
    texts = []
    for index in range(n_texts):
        names = rng.sample(_ANYONE, rng.randint(1, 3))
        free = " ".join(rng.choice(_FRAMES).format(name) for name in names)
        sentence = _FIXED[index // 2 % len(_FIXED)] if index % 2 else free
        before, after = ("It rained. " * rng.choice([0, rng.randint(0, 7)]) for _ in range(2))
        texts.append(f"{before}{sentence} {after}".strip())
    return texts


def record(marked):
    """Marked text as the JSONL format has it."""
    text, spans = "", []
    for index, part in enumerate(re.split(r"\[([^\]]*\|[^\]]*)\]", marked)):
        if index % 2:
            part, kb_id, label = [*part.split("|"), "ENTITY"][:3]
            start = len(text)
            spans.append({"start": start, "end": start + len(part), "kb_id": kb_id, "label": label})
        text += part
    return {"text": text, "spans": spans}


def gold_doc(nlp, marked, *, default="outside"):
    labelled = record(marked)
    doc = nlp.make_doc(labelled["text"])
    spans = [doc.char_span(s["start"], s["end"], s["label"], s["kb_id"]) for s in labelled["spans"]]
    doc.set_ents(spans, default=default)
    return doc


def examples(nlp, texts):
    docs = [gold_doc(nlp, marked) for marked in texts]
    return [Example(nlp.make_doc(doc.text), doc) for doc in docs]


def write_corpus(path, texts):
    if path.suffix == ".jsonl":
        srsly.write_jsonl(path, map(record, texts))
    else:
        nlp = spacy.blank("xx")
        DocBin(docs=[gold_doc(nlp, marked) for marked in texts]).to_disk(path)
    return path


def write_project(folder, *, encoder, entities, train, dev, settings):
    """The data and a config in `folder`. `settings` are by dotted name. Returns the config."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "entities.csv").write_text(entities, encoding="utf-8")
    paths = {
        "train": write_corpus(folder / "train.spacy", train),
        "dev": write_corpus(folder / "dev.spacy", dev),
        "pretrain": folder / "train.spacy",
    }
    reader = {"@readers": "spacy_he2eel.Corpus.v1"}
    rates = {"learn_rate": 0.01, "encoder_learn_rate": 0.001}
    config = spacy.util.Config(
        {
            "paths": {role: str(path) for role, path in paths.items()},
            "training": {"seed": 0, "gpu_allocator": None},
            "nlp": {"lang": "xx", "pipeline": ["he2eel"]},
            "components": {
                "he2eel": {
                    "factory": "he2eel",
                    **linker_config(encoder, folder / "entities.csv"),
                }
            },
            "corpora": {role: {**reader, "path": f"${{paths.{role}}}"} for role in paths},
            "stages": {
                "pretrain": {"epochs": 0, "batch_pieces": 256, **rates},
                "supervised": {"epochs": 1, "batch_pieces": 256, **rates},
                "rl": {
                    "epochs": 1,
                    "steps_per_epoch": 4,
                    "learn_rate": 1e-4,
                    "encoder_learn_rate": 1e-5,
                },
                # Only their descriptions tell the two Ada Lunds apart.
                "noise": {
                    "drop_aliases": 0,
                    "drop_gold": 0,
                    "drop_description": 0.1,
                    "forget_entity": 0.1,
                },
            },
        }
    )
    config.merge(spacy.util.dot_to_dict(settings)).to_disk(folder / "config.cfg")
    return folder / "config.cfg"


def linker_config(encoder, kb, **model):
    """For training from scratch. fp32 gives nearly the same numbers on every CPU."""
    model = {"@architectures": "spacy_he2eel.Agent.v2", "name": str(encoder), **MODEL, **model}
    return {"kb": kb and str(kb), "pretrained": None, "precision": "fp32", "model": model}


def he2eel(*arguments, stdin=None):
    """Run the command in this process. Its errors are raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def train(config, output, *arguments, device="cpu"):
    """Returns the log."""
    he2eel("train", config, "--output", output, "--gpu-id", gpu_id(device), *arguments)
    return list(srsly.read_jsonl(output / "log.jsonl"))


def gpu_id(device):
    return 0 if device == "cuda" else -1


def load(path, **settings):
    return spacy.load(path, config={"components": {"he2eel": settings}})


def links(doc):
    return [(ent.text, ent.kb_id_) for ent in doc.ents]


def scored_links(doc):
    return [(ent.start_char, ent.text, ent.label_, ent.kb_id_, ent._.kb_score) for ent in doc.ents]


def offered(nlp, marked):
    """The ids of the first mention's candidates, best first."""
    return [candidate["id"] for candidate in nlp(gold_doc(nlp, marked)).ents[0]._.kb_candidates]


def plain_samples(nlp, texts):
    """Each marked text's first window, with no link made and no noise."""
    labelled = nlp.get_pipe("he2eel").labelled_texts(examples(nlp, texts))
    return [Sample(View(State(t), t.windows[0], lookup), gold) for t, gold, lookup, *_ in labelled]


def training_outcomes(nlp, marked):
    """Those of the text's mentions, as training finds them, with no generated vector to go by."""
    (((state, _, lookup), gold),) = plain_samples(nlp, [marked])
    bounds = np.array(list(gold.mentions))
    document = Document(lookup, state, bounds[:0], bounds[:0], np.zeros(0, np.float32))
    spans = Spans.of([document], np.zeros(len(bounds), np.int64), bounds)
    return Outcomes.find(spans, np.zeros((len(spans), VECTOR_WIDTH), np.float32))
