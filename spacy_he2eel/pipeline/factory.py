"""The registered names. spaCy imports this for every Language, so torch is imported late."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial
from inspect import signature
from typing import Any

from spacy.language import Language
from spacy.training import Example
from spacy.util import registry
from thinc.api import Model

from spacy_he2eel.formats.outputs.extensions import register_extensions
from spacy_he2eel.pipeline.scorer import score_links

DEFAULT_MODEL = {
    "@architectures": "spacy_he2eel.Agent.v2",
    "name": "sentence-transformers/all-MiniLM-L6-v2",
    "get_spans": {
        "@span_getters": "spacy-transformers.strided_spans.v1",
        "window": 160,
        "stride": 144,
    },
}

register_extensions()


@Language.factory(
    "he2eel",
    assigns=["doc.ents", "token.ent_iob", "token.ent_type", "token.ent_kb_id"],
    default_config={
        "kb": None,
        "kb_columns": {},
        "kb_options": {},
        "pretrained": "starter",
        "inference": "hierarchical",
        "max_rounds": "auto",
        "mentions": "detect",
        "spans_key": None,
        "types": None,
        "candidates": "all",
        "glance": "auto",
        "overwrite": "auto",
        "labels_discard": "auto",
        "threshold": "auto",
        "keep_nil": True,
        "split_tokens": True,
        "top_k": 5,
        "device": "auto",
        "precision": "auto",
        "model": DEFAULT_MODEL,
        "scorer": {"@scorers": "spacy_he2eel.link_scorer.v1"},
    },
    default_score_weights={
        "link_f": 1.0,
        "link_p": 0.0,
        "link_r": 0.0,
        "mention_f": 0.0,
        "disambiguation_acc": 0.0,
    },
)
def make_he2eel(
    nlp: Language,
    name: str,
    *,
    kb: str | None,
    kb_columns: dict[str, Any] | None,
    kb_options: dict[str, Any] | None,
    pretrained: str | None,
    inference: str,
    max_rounds: int | str,
    mentions: str,
    spans_key: str | None,
    types: str | list[str] | dict[str, str | list[str]] | None,
    candidates: str,
    glance: bool | str,
    overwrite: bool | str,
    labels_discard: list[str] | str,
    threshold: float | str,
    keep_nil: bool,
    split_tokens: bool,
    top_k: int,
    device: str,
    precision: str,
    model: Model,
    scorer: Callable[..., dict[str, Any]] | None,
) -> Any:
    """Make the `Linker` that `nlp.add_pipe("he2eel")` adds.

    Its weights and KB open on first use. The keyword arguments are the component's settings, with
    the defaults above.

    Raises:
        He2eelError: A setting has a value that is not allowed.
    """
    given = dict(locals())
    if not isinstance(labels_discard, str):
        given["labels_discard"] = tuple(labels_discard)
    from spacy_he2eel.pipeline.component import Linker
    from spacy_he2eel.pipeline.settings import Settings
    from spacy_he2eel.pipeline.strings import NewVocab

    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    return Linker(nlp.vocab, model, name, settings=settings, scorer=scorer, new_vocab=NewVocab(nlp))


@registry.architectures("spacy_he2eel.Agent.v2")
def build_agent(
    name: str,
    get_spans: Callable[..., Any],
    transformer_config: dict[str, Any] = {},  # noqa: B006  spaCy copies defaults into the config.
    parts: list[str] = ["word_matches", "entity_vectors"],  # noqa: B006
    reread: bool = False,
    span_cost: float = 0.01,
    span_budget: float = 0.5,
    max_pieces: int = 512,
    max_mention_words: int = 12,
    max_candidates: int = 30,
    n_nearest: int = 10,
    hidden_width: int = 128,
    name_width: int = 128,
    name_weight: float = 0.1,
    beam_width: int = 5,
    dropout: float = 0.1,
) -> Model:
    """The agent as a thinc model, still without weights. docs/training.md has the settings."""
    return _as_model(dict(locals()), build_agent)


@registry.architectures("spacy_he2eel.Agent.v1")
def build_agent_model(
    name: str,
    get_spans: Callable[..., Any],
    transformer_config: dict[str, Any] = {},  # noqa: B006
    sentence_encoder: str | None = None,
    max_pieces: int = 512,
    max_mention_words: int = 12,
    max_candidates: int = 30,
    n_nearest: int = 10,
    hidden_width: int = 128,
    name_width: int = 128,
    name_weight: float = 0.1,
    beam_width: int = 5,
    dropout: float = 0.1,
    leave_out: list[str] = [],  # noqa: B006
) -> Model:
    """The model of pipelines saved by 0.1 and 0.1.1, still without weights.

    Their configs name it. A new model is an Agent.v2.
    """
    settings = dict(locals())
    fixed = {
        "parts": ["entity_vectors", "name_generator"],
        "reread": True,
        "span_cost": 0.05,
        "span_budget": 0.5,
    }
    return _as_model(settings, build_agent_model, **fixed)


def _as_model(settings: dict[str, Any], builder: Callable[..., Model], **fixed: Any) -> Model:
    from spacy_he2eel.pipeline.shim import AgentShim

    defaults = {key: parameter.default for key, parameter in signature(builder).parameters.items()}
    defaults["name"] = DEFAULT_MODEL["name"]
    return AgentShim(settings.pop("get_spans"), settings | fixed, defaults | fixed).as_model()


@registry.scorers("spacy_he2eel.link_scorer.v1")
def make_link_scorer() -> Callable[..., dict[str, Any]]:
    """The component's default scorer, `score_links`: F1 by exact offsets and id."""
    return score_links


@registry.readers("spacy_he2eel.Corpus.v1")
def make_corpus(
    path: str | None, split: str | None = None
) -> Callable[[Language], Iterable[Example]]:
    """A reader for a config's `[corpora]`, of labelled text in any format that we read.

    Args:
        path: A file or a folder.
        split: Chooses among AIDA's splits, or a table folder's files.

    Returns:
        A function from a pipeline to the examples.
    """
    from spacy_he2eel.pipeline.examples import read_examples

    return partial(read_examples, path, split)
