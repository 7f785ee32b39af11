"""A pipeline with the starter's parts and random weights, and random text for it."""

from itertools import product
from pathlib import Path
from random import Random

import spacy
import torch
from spacy.language import Language
from spacy.tokens import Doc, Span
from transformers import AutoConfig, AutoModel, BertTokenizer

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.loading import find_linker

# all-MiniLM-L6-v2's.
SHAPE = {
    "vocab_size": 30522,
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
_SYLLABLES = [start + end for start in "bdklmnrst" for end in "aeiou"]
_WORDS = ["".join(parts) for parts in product(_SYLLABLES, repeat=2)]
_N_ENTITIES, _MENTIONS_PER_TEXT, _WORDS_BETWEEN = 1000, 24, 8
_LIFT_MARGIN = 10.0


def pipeline_and_texts(folder: Path, n_texts: int) -> tuple[Language, list[Doc]]:
    """On the CPU, in fp32. The texts are labelled. `folder` receives the encoder."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    BertTokenizer({piece: number for number, piece in enumerate(pieces)}).save_pretrained(folder)
    AutoModel.from_config(AutoConfig.for_model("bert", **SHAPE)).save_pretrained(folder)
    nlp = spacy.blank("xx")
    settings = {"pretrained": None, "device": "cpu", "precision": "fp32"}
    model = {"name": str(folder), "n_nearest": 4}
    nlp.add_pipe("he2eel", config={**settings, "model": model})
    rng, kb = Random(0), DiskKB(nlp.vocab)
    names = [[word.title() for word in rng.sample(_WORDS[:300], 2)] for _ in range(_N_ENTITIES)]
    for number, name in enumerate(names):
        description = " ".join(rng.sample(_WORDS, 6))
        kb.add(f"E{number}", name=" ".join(name), aliases=name[1], description=description)
    find_linker(nlp).set_kb(kb)
    nlp.initialize()
    _propose_whole_matches(find_linker(nlp).agent)
    return nlp, [_labelled_text(nlp, names, rng) for _ in range(n_texts)]


@torch.no_grad()
def _propose_whole_matches(agent: Agent) -> None:
    """Random weights would propose by chance, so that rounding could change what is linked."""
    column = agent.architecture.span_features.index("is_whole_match")
    agent.high_level.lift.bias.fill_(-_LIFT_MARGIN / 2)
    agent.high_level.lift_by_evidence[column] = 2 * _LIFT_MARGIN
    # Or the high level's doubt of every span would keep each link out.
    agent.get_parameter("low_level.discriminator.mention_weight").zero_()


def _labelled_text(nlp: Language, names: list[list[str]], rng: Random) -> Doc:
    words, mentions = list[str](), []
    for number in rng.sample(range(len(names)), _MENTIONS_PER_TEXT):
        words += rng.sample(_WORDS, _WORDS_BETWEEN)
        said = names[number][rng.randrange(2) :]
        mentions.append((len(words), len(words) + len(said), f"E{number}"))
        words += said
    doc = Doc(nlp.vocab, words)
    doc.set_ents([Span(doc, start, end, "ENTITY", kb_id=id) for start, end, id in mentions])
    return doc
