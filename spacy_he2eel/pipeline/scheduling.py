"""How a stream of Docs is cut into batches, and the passes that a batch goes through."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain

from spacy.kb import KnowledgeBase
from spacy.tokens import Doc
from spacy.util import minibatch

from spacy_he2eel.inference.loop import Procedure, infer
from spacy_he2eel.kb.processes import collection_paused
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.alignment import Aligner
from spacy_he2eel.pipeline.annotation import Annotation, Predicted, layers_of
from spacy_he2eel.pipeline.settings import Settings, Tuning

# The KB's evidence for every span is held until a batch is done.
_BATCH_TOKENS = 50_000
_SHORTLIST = 5


def batches_of(stream: Iterable[Doc], batch_size: int) -> Iterator[list[Doc]]:
    """Yield the Docs in order, at most `batch_size` at a time, and fewer if they are long."""
    for docs in minibatch(stream, size=batch_size):
        batch: list[Doc] = []
        n_tokens = 0
        for doc in docs:
            if batch and n_tokens + len(doc) > _BATCH_TOKENS:
                yield batch
                batch, n_tokens = [], 0
            batch.append(doc)
            n_tokens += len(doc)
        yield batch


def link_batch(
    docs: Sequence[Doc],
    aligner: Aligner,
    kb: KnowledgeBase | Store,
    settings: Settings,
    tuning: Tuning,
) -> list[list[Predicted]]:
    """Link a batch of Docs with one version of the KB, and write no links into them.

    Returns:
        Each Doc's links, for `annotate`.
    """
    with holding(kb, aligner, settings):
        # Its objects are gone before the block ends, so that the collector need not walk them.
        return [
            [made for layer in layers for made in layer.result()]
            for layers in run_passes(docs, aligner, kb, settings, tuning)
        ]


@contextmanager
def holding(kb: KnowledgeBase | Store, aligner: Aligner, settings: Settings) -> Iterator[None]:
    """A block in which the KB is indexed and does not change, and no garbage is collected."""
    with kb.unchanging() if isinstance(kb, Store) else nullcontext():
        if isinstance(kb, Store):  # Before collection is paused, since it may have to be indexed.
            aligner.vectors(kb)
        aligner.check_types(settings, kb)
        with collection_paused():
            yield


def run_passes(
    docs: Sequence[Doc],
    aligner: Aligner,
    kb: KnowledgeBase | Store,
    settings: Settings,
    tuning: Tuning,
    *,
    keep_scorings: bool = False,
) -> list[list[Annotation]]:
    """Each Doc's layers of mentions, linked. Call it while `holding` the KB."""
    agent, procedure = aligner.agent, procedure_of(settings, tuning)
    aligned = aligner.align(docs, kb, split_tokens=settings.split_tokens)
    by_doc = [
        [
            Annotation(*pair, agent.tokenizer, settings, tuning, layer)
            for layer in layers_of(doc, settings.spans_key)
        ]
        for doc, pair in zip(docs, aligned, strict=True)
    ]
    work = list(chain.from_iterable(by_doc))
    for annotation in work if keep_scorings else ():
        annotation.episode.scorings = {}
    infer(agent, [annotation.episode for annotation in work], procedure)
    second = [annotation.second_pass() for annotation in work]
    infer(agent, [episode for episode in second if episode.given], procedure)
    return by_doc


def procedure_of(settings: Settings, tuning: Tuning) -> Procedure:
    """What the settings ask for, with the tuning in place of "auto"."""
    rounds = {"auto": tuning.max_rounds, "exact": None}.get(str(settings.max_rounds))
    if isinstance(settings.max_rounds, int):
        rounds = settings.max_rounds
    # A shortlist could not fill a longer list of candidates.
    glance = settings.top_k <= _SHORTLIST if settings.glance == "auto" else settings.glance
    rounds = 1 if settings.inference == "pipeline" else rounds
    return Procedure(rounds, bool(glance))
