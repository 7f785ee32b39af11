"""The state encoder: any Hugging Face encoder over a marked-up window."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from spacy_he2eel.agent.few_shapes import FewShapes
from spacy_he2eel.episode.state import N_SHAPES, Marker, Markup
from spacy_he2eel.episode.vectors import MENTION_WIDTH

BATCH_PIECES = {"cpu": 1536, "cuda": 32768}


class Encoding(NamedTuple):
    """The last layer at each word's first and last piece, and its mean over each window."""

    first_pieces: Tensor  # [windows, words, width]
    last_pieces: Tensor  # [windows, words, width]
    means: Tensor  # [windows, width]


class ByteDropout(nn.Dropout):
    """On a CPU, torch's own takes a sixth of an encoder's training step.

    Here one 64-bit draw decides eight values, so the rate is rounded to a 256th.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Dropout on a tensor of any shape. The result has the same shape."""
        dropped = round(256 * self.p)
        if not (self.training and input.is_cpu and 0 < dropped < 256):
            return super().forward(input)
        draws = torch.empty(input.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.uint8)[: input.numel()].view(input.shape) >= dropped
        return input * kept.view(torch.uint8).to(input.dtype).mul_(256 / (256 - dropped))


class Encoder(nn.Module):
    """A Hugging Face encoder, with embeddings of its own for link markers and word shapes."""

    def __init__(self, transformer: Any, *, piece_dropout: float) -> None:
        super().__init__()
        self.transformer = transformer
        _use_byte_dropout(transformer)
        self.width: int = transformer.config.hidden_size
        self.piece_dropout = piece_dropout
        self.use_bf16 = False
        self._own_attention = transformer.config._attn_implementation
        # Frozen, so that pieces which training never shows stay comparable with the rest.
        table = self.piece_table.requires_grad_(False)
        self.markers = nn.Parameter(torch.randn(len(Marker), table.shape[1]) * table.std().cpu())
        self.shapes = nn.Parameter(torch.zeros(N_SHAPES, table.shape[1]))

    @property
    def device(self) -> torch.device:
        """Where the encoder's weights are."""
        return self.markers.device

    @property
    def piece_table(self) -> Tensor:
        """The transformer's frozen input embeddings, `[vocabulary, piece width]`."""
        return self.transformer.get_input_embeddings().weight

    def word_vectors(self) -> Tensor:
        """`[vocabulary, mention width]`, on the CPU: the pieces' first principal components."""
        table = self.piece_table.cpu()
        vectors = (centred := table - table.mean(0)) @ _principal_axes(centred)
        return vectors / vectors.norm(dim=1).median()  # A telling word has a length of about 1.

    def keep_layers(self, layers: Sequence[int]) -> None:
        """Keep only these of the transformer's layers, counted from 0."""
        keep_layers(self.transformer, layers)

    @contextmanager
    def training_only_last(self, n_layers: int) -> Iterator[None]:
        """Freeze all that is below the last `n_layers`, so that no backward pass goes through it.

        With 0, or in an encoder whose layers share their weights, all of it learns.
        """
        depth = self.transformer.config.num_hidden_layers
        lists = (module for module in self.modules() if isinstance(module, nn.ModuleList))
        layers = next((own for own in lists if len(own) == depth > n_layers > 0), None)
        learning = set((layers[-n_layers:] if layers else self).parameters())
        frozen = [own for own in self.parameters() if own.requires_grad and own not in learning]
        for parameter in frozen:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(True)

    def forward(self, markups: Sequence[Markup]) -> Encoding:
        """Encode a batch of marked-up windows.

        Returns:
            Each word's first and last piece, both `[windows, words, width]` and padded to the
            longest window, and the windows' means, `[windows, width]`.
        """
        device = self.device
        pieces = pad_ids([markup.pieces for markup in markups], 0, device)
        shapes = pad_ids([markup.shapes for markup in markups], -1, device)
        present = shapes >= 0
        # Markers have a table of their own, so the encoder's vocabulary needs no resizing.
        inputs = self.transformer.get_input_embeddings()(pieces.clamp(min=0))
        if self.training:
            inputs = inputs * (torch.rand(*pieces.shape, 1, device=device) >= self.piece_dropout)
        markers = functional.embedding((-1 - pieces).clamp(min=0), self.markers)
        inputs = torch.where(pieces[..., None] < 0, markers, inputs)
        inputs = inputs + functional.embedding(shapes.clamp(min=0), self.shapes)
        hidden = self.transform(inputs_embeds=inputs, attention_mask=present.long()).float()

        def gather(places: list[list[int]]) -> Tensor:
            columns = pad_ids(places, 0, device)
            rows = columns + hidden.shape[1] * torch.arange(len(hidden), device=device)[:, None]
            return hidden.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)

        return Encoding(
            gather([markup.first_pieces for markup in markups]),
            gather([markup.last_pieces for markup in markups]),
            (hidden * present[..., None]).sum(1) / present.sum(1, keepdim=True),
        )

    def transform(self, **inputs: Tensor) -> Tensor:
        """The transformer's last layer, `[sequences, pieces, width]`, at the chosen precision.

        `inputs` are its keyword arguments: `attention_mask`, `[sequences, pieces]`, and either
        `input_ids` of that shape or `inputs_embeds`, `[sequences, pieces, piece width]`.
        """
        device = self.device.type
        # On a CPU, the fused kernel's backward pass takes twice as long in bf16 as plain products.
        is_slow = self.use_bf16 and device == "cpu" and torch.is_grad_enabled()
        attention = "eager" if is_slow else self._own_attention
        if attention != self.transformer.config._attn_implementation:
            self.transformer.set_attn_implementation(attention)
        return last_layer(self, self.device, inputs)


class HasTransformer(Protocol):
    transformer: Any
    use_bf16: bool


def keep_layers(transformer: Any, layers: Sequence[int]) -> None:
    """Keep only these layers, in place, of a Hugging Face encoder that is laid out as BERT is."""
    transformer.encoder.layer = nn.ModuleList(transformer.encoder.layer[n] for n in layers)
    transformer.config.num_hidden_layers = len(layers)
    for name in ("attention_window", "layer_types"):  # They may have a value for each layer.
        if isinstance(values := getattr(transformer.config, name, None), list):
            setattr(transformer.config, name, [values[n] for n in layers])


def last_layer(owner: HasTransformer, device: torch.device, inputs: Mapping[str, Tensor]) -> Tensor:
    """Run `owner.transformer`, in bf16 if `owner.use_bf16` is set.

    An encoder that fails in bf16 and works in fp32, as DeBERTa v1 does, has that flag cleared.

    Args:
        inputs: The transformer's keyword arguments, each `[sequences, pieces, ...]`, on `device`.

    Returns:
        Its last layer, `[sequences, pieces, width]`.
    """
    if owner.use_bf16:
        is_cpu_inference = device.type == "cpu" and not torch.is_grad_enabled()
        try:
            with (
                torch.autocast(device.type, torch.bfloat16),
                FewShapes() if is_cpu_inference else nullcontext(),
            ):
                return owner.transformer(**inputs).last_hidden_state
        except RuntimeError as error:
            # The CPU's lack of memory has no class of its own.
            if isinstance(error, torch.OutOfMemoryError) or "memory" in str(error):
                raise
    with torch.autocast(device.type, torch.bfloat16, enabled=False):
        hidden = owner.transformer(**inputs).last_hidden_state
    owner.use_bf16 = False
    return hidden


def pad_ids(rows: Sequence[Sequence[int]], fill: int, device: torch.device) -> Tensor:
    """Rows of ids as one int64 tensor, `[rows, longest]`, padded at the end with `fill`."""
    padded = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded).to(device)


def pad_arrays(arrays: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """Arrays of `[length, ...]` as one tensor, `[arrays, longest, ...]`, padded with zeros."""
    return pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True).to(device)


def scatter_rows(values: Tensor, present: Tensor) -> Tensor:
    """Lay flat logits out in rows, so that a softmax can run over each.

    Args:
        values: `[places]`, row after row.
        present: Flags, `[rows, columns]`, of which as many are set.

    Returns:
        `[rows, columns]`, with minus infinity in the gaps.
    """
    return values.new_full(present.shape, -torch.inf).masked_scatter(present, values)


def _use_byte_dropout(module: nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, ByteDropout(child.p).train(child.training))


def _principal_axes(centred: Tensor) -> Tensor:
    """The main axes, `[piece width, mention width]`, of `centred`, `[vocabulary, piece width]`.

    A narrow encoder's are padded with zeros.
    """
    directions = functional.normalize(centred.cpu().double(), dim=1)
    axes = torch.linalg.eigh(directions.T @ directions).eigenvectors.flip(1)[:, :MENTION_WIDTH]
    # Signed and rounded, so that one encoder gives the same axes, and can share an index, anywhere.
    axes = (axes * axes.sum(0).sign()).round(decimals=4).float() + 0
    return functional.pad(axes, (0, MENTION_WIDTH - axes.shape[1])).to(centred.device)
