"""Each stage of training, beside the bare encoder on batches of the same shapes."""

from pathlib import Path
from random import Random

import torch
from spacy.training import Example

from spacy_he2eel.benchmark.subject import (
    Figures,
    Subject,
    encode_bare,
    read_references,
    recording_masks,
    timed,
)
from spacy_he2eel.inference.generation import name_trie
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.plan import ReinforcementPlan, SupervisedPlan
from spacy_he2eel.training.stages import ReinforcementStage, Stage, SupervisedStage

_DOCS, _RL_STEPS = 60, 8
# As in the CPU and GPU configs.
_BATCH_PIECES = {"cpu": 768, "cuda": 4096}


def measure_training(subject: Subject, train: Path | None) -> Figures:
    """Figures, by stage, for a first epoch with nothing cached, a second, and some steps of RL.

    The texts are those of `train`, or else the subject's. No weights are kept.
    """
    nlp, linker = subject.load()
    references = read_references(train or subject.data, nlp, linker)[:_DOCS]
    texts = linker.labelled_texts(Example(nlp.make_doc(doc.text), doc) for doc in references)
    agent = linker.agent
    if (store := texts[0].lookup.store) is not None:
        name_trie(store, agent.tokenizer)  # Built once in a run of any length.
    supervised = SupervisedPlan(epochs=1, batch_pieces=_BATCH_PIECES[agent.device.type])
    rl = ReinforcementPlan(epochs=1, steps_per_epoch=_RL_STEPS)
    stages = (
        SupervisedStage("supervised", agent, Noise(), supervised),
        SupervisedStage("supervised_second_epoch", agent, Noise(), supervised),
        ReinforcementStage("rl", agent, Noise(), rl),
    )
    weights = {name: tensor.clone() for name, tensor in agent.state_dict().items()}
    figures = {}
    for seed, stage in enumerate(stages):
        agent.load_state_dict(weights)
        stage.set_texts(texts)
        figures[stage.name] = _beside_bare(linker, stage, Random(seed))
    return figures


def _beside_bare(linker: Linker, stage: Stage, rng: Random) -> Figures:
    transformer = linker.agent.encoder.transformer
    with recording_masks(linker) as masks:
        _, seconds = timed(lambda: stage.run_epoch(0, rng))
    optimizer = torch.optim.AdamW(transformer.parameters(), lr=1e-5, fused=True)

    def bare() -> None:
        for mask in masks:
            encode_bare(linker, mask).float().square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    _, bare_seconds = timed(bare)
    pieces = sum(int(mask.sum()) for mask in masks)
    return {
        "pieces_per_second": pieces / seconds,
        "bare_pieces_per_second": pieces / bare_seconds,
        "share_of_bare_encoder": bare_seconds / seconds,
    }
