"""A pipeline with fewer layers in its encoder, taught to give what all of them gave."""

import copy
from pathlib import Path
from random import Random
from typing import Annotated

import torch
import typer
from torch.nn import functional
from tqdm import tqdm

from spacy_he2eel.agent.adapter import keep_layers
from spacy_he2eel.episode.state import State, mark_up
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.inference.loop import batch_by_length
from spacy_he2eel.pipeline.alignment import AlignedDoc
from spacy_he2eel.pipeline.loading import load_pipeline

LAYERS = [0, 2, 5]
_BATCH_PIECES, _RATE, _WARM_UP = 768, 4e-4, 15


def main(
    model: str,
    corpus: Annotated[Path, typer.Argument(help="Its labels are not read.")],
    output: Path,
    layer: Annotated[list[int], typer.Option(help="One to keep.")] = LAYERS,
    steps: int = 1_500,
) -> None:
    nlp, linker = load_pipeline(model, kb=None, inference=None, gpu_id=-1)
    agent, get_spans = linker.agent.eval(), linker.model.shims[0].get_spans
    teacher, transformer = copy.deepcopy(agent.encoder), agent.encoder.transformer
    keep_layers(transformer, layer)
    docs = read_docs(corpus, nlp)
    texts = (AlignedDoc(doc, agent, get_spans([doc])[0]).text for doc in docs)
    markups = [mark_up(State(t), window, agent.frame) for t in texts for window in t.windows]
    Random(0).shuffle(batches := batch_by_length([len(m.pieces) for m in markups], _BATCH_PIECES))
    optimizer = torch.optim.AdamW(transformer.encoder.parameters(), fused=True)
    for step, batch in enumerate(tqdm(batches[:steps], mininterval=10)):
        optimizer.param_groups[0]["lr"] = _RATE * min((step + 1) / _WARM_UP, 1 - step / steps)
        inputs = [markups[row] for row in batch]
        with torch.no_grad():
            targets = teacher(inputs)
        optimizer.zero_grad()
        torch.stack([*map(functional.mse_loss, agent.encoder(inputs), targets)]).sum().backward()
        optimizer.step()
    nlp.to_disk(output)


if __name__ == "__main__":
    typer.run(main)
