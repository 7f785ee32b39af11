"""Train the selector on what `extract.py` wrote: supervised, and then with a reward for F1."""

import copy
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import spacy
import torch
import typer
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spacy_he2eel.agent.encoder import scatter_rows
from spacy_he2eel.agent.mention_policy import Selector
from spacy_he2eel.agent.vector_generator import N_SIMILARITIES
from spacy_he2eel.evidence import links, selection
from spacy_he2eel.inference.decisions import NIL_WORTH
from spacy_he2eel.learning.selection import Verdicts, log_chances, outcome_losses
from spacy_he2eel.pipeline.loading import find_linker

_BATCH_SPANS, _STEPS_AN_EPOCH, _RATE, _HIDDEN_FEATURES = 256, 550, 1e-3, 0.15
_THRESHOLDS = [step / 20 for step in range(3, 13)]
# Each is hidden for this share of the spans, since a few tables are soon known by them.
_HIDDEN_GROUPS = {"kind_": 0.3, "table_is_": 0.15, "log_table_": 0.3, "policy_": 0.1}
# The kinds of table that teach the finest distinctions.
_STRESSED = {"namesakes": 2.0, "contrasts": 1.5}


class Spans(NamedTuple):
    """Each span has `sizes` outcomes, of which the last is NIL."""

    spans: Tensor
    features: Tensor
    sizes: Tensor
    bounds: Tensor
    is_given: Tensor
    none_is_right: Tensor
    right: Tensor
    firsts: Tensor
    n_gold: int

    @classmethod
    def read(cls, paths: Sequence[Path]) -> Self:
        files = list(map(load_file, paths))
        joined = {key: torch.cat([file[key] for file in files]) for key in cls._fields[:7]}
        firsts = joined["sizes"].cumsum(0) - joined["sizes"]
        return cls(**joined, firsts=firsts, n_gold=sum(int(file["n_gold"]) for file in files))

    def judged(self, selector: nn.Module, rows: Tensor, mask: Tensor) -> tuple[Tensor, Verdicts]:
        """`mask` is `[spans or 1, 1 + features]`. Its first column is for the encoder's vector."""
        sizes, mask = self.sizes[rows], mask.expand(len(rows), -1)
        columns = torch.arange(int(sizes.max()))
        present = columns < sizes[:, None]
        outcomes, owners = (self.firsts[rows, None] + columns)[present], present.nonzero()[:, 0]
        features = self.features[outcomes].float() * mask[owners, 1:]
        logits = selector(self.spans[rows].float() * mask[:, :1], features, owners)
        right = torch.zeros_like(present).masked_scatter(present, self.right[outcomes])
        verdicts = Verdicts(
            torch.cat([~self.is_given[rows, None], present], 1),
            torch.cat([self.none_is_right[rows, None], right], 1),
            torch.cat([torch.zeros_like(right[:, :1]), columns < sizes[:, None] - 1], 1),
        )
        return log_chances(scatter_rows(logits, present), verdicts), verdicts


def main(
    model: Path,
    train: Path,
    dev: Path,
    output: Annotated[Path | None, typer.Option(help="For the best epoch's pipeline.")] = None,
    epochs: int = 2,
    reward_epochs: int = 1,
    without: Annotated[
        list[str], typer.Option(help="A group of features, or a kind of table.")
    ] = [],  # noqa: B006
    seed: int = 7,
) -> None:
    """Prints a line of JSON for each epoch, with one round of inference on each dev file."""
    nlp = spacy.load(model)
    linker = find_linker(nlp)
    agent, names = linker.agent, _input_names(linker.agent.architecture.link_features)
    hidden = {name for group in without for name in _groups(names).get(group, ())}
    shown = torch.tensor([[name not in hidden for name in names]]).float()
    files = [path for path in sorted(train.iterdir()) if path.name.partition(".")[0] not in without]
    spans, weights = Spans.read(files), _weights(files)
    devs = {path.name.split(".")[1]: Spans.read([path]) for path in sorted(dev.iterdir())}
    torch.manual_seed(seed)
    selector = Selector(
        span_width=agent.span_width,
        hidden=2 * agent.architecture.hidden_width,
        n_features=len(names) - 1,
    )
    average = AveragedModel(selector, multi_avg_fn=get_ema_multi_avg_fn(0.995))
    optimizer = torch.optim.AdamW(selector.parameters(), weight_decay=0.05, fused=True)
    n_steps = _STEPS_AN_EPOCH * (epochs + reward_epochs)
    schedule = OneCycleLR(optimizer, _RATE, n_steps, pct_start=0.1, final_div_factor=10)
    best_mean, best_weights = -1.0, selector.state_dict()
    for epoch in range(epochs + reward_epochs):
        drawn = torch.multinomial(weights, _STEPS_AN_EPOCH * _BATCH_SPANS, replacement=True)
        for rows in drawn.split(_BATCH_SPANS):
            log_probs, verdicts = spans.judged(selector, rows, shown * _random_mask(names))
            losses = outcome_losses(log_probs, verdicts, reward_weight=epoch >= epochs)
            optimizer.zero_grad()
            torch.stack([*losses.values()]).sum().backward()
            torch.nn.utils.clip_grad_norm_(selector.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            average.update_parameters(selector)
        figures = _dev_figures(average.eval(), devs, shown)
        print(json.dumps({"epoch": epoch + 1, **figures}), flush=True)
        if figures["mean"] > best_mean:
            best_mean, best_weights = figures["mean"], copy.deepcopy(average.module.state_dict())
    if output is not None:
        assert agent.selector
        best_weights["evidence.weight"] *= shown[:, 1:]
        best_weights["span.weight"] *= shown[0, 0]
        agent.selector.load_state_dict(best_weights)
        nlp.to_disk(output)


def _random_mask(names: tuple[str, ...]) -> Tensor:
    """`[spans, inputs]`: dropout, of single features and of whole groups."""
    dropped = torch.rand(_BATCH_SPANS, len(_HIDDEN_GROUPS)) < torch.tensor(
        [*_HIDDEN_GROUPS.values()]
    )
    return functional.dropout((dropped.float() @ _members(names) == 0).float(), _HIDDEN_FEATURES)


@cache
def _members(names: tuple[str, ...]) -> Tensor:
    return torch.tensor([[n.startswith(start) for n in names] for start in _HIDDEN_GROUPS]).float()


def _dev_figures(selector: nn.Module, devs: Mapping[str, Spans], shown: Tensor) -> dict[str, float]:
    """At the one threshold that suits the tables best. A name with a leading _ is only shown."""
    scores = {name: _f1s(selector, spans, shown) for name, spans in devs.items()}
    means = torch.tensor([f1s for name, f1s in scores.items() if name[0] != "_"]).mean(0)
    place = int(means.argmax())
    figures = {name: round(f1s[place], 1) for name, f1s in scores.items()}
    return {"mean": round(float(means[place]), 2), "threshold": _THRESHOLDS[place], **figures}


def _input_names(features: Sequence[str]) -> tuple[str, ...]:
    return "encoder", *features, *(f"similarity_{n}" for n in range(N_SIMILARITIES))


def _groups(names: Sequence[str]) -> dict[str, list[str]]:
    groups = {group.__name__: list(group._fields) for group in (*links.GROUPS, *selection.GROUPS)}
    starts = ("encoder", "similarity", "policy", "kind", "omitted", "extra")
    return groups | {start: [name for name in names if name.startswith(start)] for start in starts}


def _weights(files: Sequence[Path]) -> Tensor:
    """A kind of table counts by the square root of its spans."""
    sizes = [len(load_file(path)["sizes"]) for path in files]
    kinds = [path.name.partition(".")[0] for path in files]
    totals = {
        kind: sum(n for n, k in zip(sizes, kinds, strict=True) if k == kind) for kind in kinds
    }
    return torch.tensor(
        [_STRESSED.get(kind, 1) * totals[kind] ** -0.5 for kind in kinds]
    ).repeat_interleave(torch.tensor(sizes))


@torch.no_grad()
def _f1s(selector: nn.Module, dev: Spans, shown: Tensor) -> list[float]:
    """At each threshold, with overlaps settled as in inference."""
    options: list[tuple[float, bool, bool, list[int]]] = []
    for rows in torch.arange(len(dev.sizes)).split(2048):
        log_probs, verdicts = dev.judged(selector, rows, shown)
        chances, best = log_probs[:, 1:].exp().max(1)
        is_link, is_right = (
            table[:, 1:].gather(1, best[:, None])[:, 0]
            for table in (verdicts.is_link, verdicts.right)
        )
        ranks = chances * torch.where(is_link, 1, NIL_WORTH)
        options += zip(
            *(t[chances > 0.1].tolist() for t in (ranks, is_link, is_right, dev.bounds[rows])),
            strict=True,
        )
    taken, made = set[int](), []
    for score, has_entity, is_gold, bounds in sorted(options, reverse=True):
        if taken.isdisjoint(range(*bounds)):
            taken.update(range(*bounds))
            made += [(score, is_gold)] * has_entity
    kept = ([is_gold for score, is_gold in made if score >= least] for least in _THRESHOLDS)
    return [200 * sum(rights) / (len(rights) + dev.n_gold) for rights in kept]


if __name__ == "__main__":
    typer.run(main)
