"""A released layout of weights, mapped to today's parts. Never change what a row means."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import Margins
from spacy_he2eel.released.agent import FirstAgent

# What weights that list nothing are made of, but for a sentence encoder.
_FIRST_RELEASE = {
    "parts": "span_memory piece_bags",
    "sources": "alias spelling document vector",
    "span_features": """asked kb_has_priors kb_size is_alias is_exact_alias log_count
        log_corpus_count in_corpus has_prior has_exact_prior inside_longer_alias""",
    "link_features": """is_nil log_candidates has_vectors best_closeness has_alias
        has_exact_alias kb_has_priors kb_size has_priors has_exact_priors log_total_count
        log_total_corpus_count log_words is_upper has_fuller_form fuller_form_is_unknown
        is_defined_here same_text_was_linked same_text_was_nil fuller_form_was_linked
        fuller_form_was_nil by_alias exact generated misspelt nearest closeness is_closest
        has_prior has_exact_prior prior log_prior count_share log_count_share has_count
        log_count corpus_share log_corpus_count log_entity_count log_entity_corpus_count
        same_name same_base_name has_qualifier starts_with_mention ends_with_mention
        mention_words_in_name name_words_in_mention trigram_overlap initials_match same_numbers
        name_is_another_mention qualifier_in_text whole_qualifier_in_text description_in_text
        other_mentions_support other_mentions_allow fuller_form_support definition_support
        is_linked same_text_link_share fuller_form_link qualifier_in_links qualifier_link_share""",
}
_RENAMED = {
    "mention_policy.memory.": "span_memory.",
    "mention_policy.": "high_level.",
    "name_policy.": "low_level.name_generator.",
    "vector_generator.": "low_level.vector_generator.",
    "reviser.": "low_level.reviser.",
    "selector.": "low_level.discriminator.",
    "discriminator.": "low_level.discriminator.",
    "encoder.mean_piece": "mean_piece",
    "encoder.principal_axes": "principal_axes",
}
# A model with a selector linked the spans above a cut-off, by how the table matched them.
_LIFT, _LIFT_BY_MATCH = (
    2.0,
    {
        "is_partial_match": 4.0,
        "is_whole_match": 10.0,
        "is_whole_name_word": -4.0,
        "is_whole_term_word": -2.0,
        "match_cosine": 0.0,
        "cosine_around": 0.0,
        "table_holds_terms": 0.0,
    },
)
_MARGINS = Margins(
    least_score=0.1,
    confident=0.9,
    least_in_doubt=0.15,
    most_in_doubt=0.6,
    nil_worth=0.5,
    least_revised=0,
)


def upgraded(
    description: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A released description and its weights, as today's release would have saved them."""
    saved = dict(description["architecture"])
    for count in ("n_span_features", "n_link_features"):  # They stood in place of the lists.
        saved.pop(count, None)
    listed = {kind: names.split() for kind, names in _FIRST_RELEASE.items()}
    architecture = {**listed, **saved, "margins": asdict(_MARGINS), "span_cost": 0.01}
    architecture |= {"span_budget": saved["max_mention_words"]}  # Which is no limit.
    architecture |= {"layers": description.get("layers", [])}
    tensors, parts = {_renamed(name): w for name, w in weights.items()}, architecture["parts"]
    tensors["high_level.lift.weight"] = torch.zeros(1, saved["hidden_width"])
    lifts = [0.0] * len(architecture["span_features"])
    if "selector" in parts:
        layout, lift, parts = Agent.LAYOUT, _LIFT, ["word_matches", *parts]
        parts.remove("selector")
        architecture["name_weight"] = 0.0  # A selector took no notice of it.
        architecture["span_features"] = [*architecture["span_features"], *_LIFT_BY_MATCH]
        lifts += _LIFT_BY_MATCH.values()
        tensors["high_level.evidence.weight"] = torch.nn.functional.pad(
            tensors["high_level.evidence.weight"], (0, len(_LIFT_BY_MATCH))
        )
        tensors["low_level.discriminator.mention_weight"] = torch.zeros(1)
        del tensors["mean_piece"], tensors["principal_axes"]
    else:
        layout, lift = FirstAgent.LAYOUT, 0.0
    tensors["high_level.lift.bias"] = torch.tensor([lift])
    tensors["high_level.lift_by_evidence"] = torch.tensor(lifts)
    architecture |= {"parts": ["entity_vectors", "name_generator", *parts]}
    architecture |= {"reread": layout != Agent.LAYOUT}
    return {**description, "layout": layout, "architecture": architecture}, tensors


def _renamed(name: str) -> str:
    old = next((start for start in _RENAMED if name.startswith(start)), None)
    return name if old is None else _RENAMED[old] + name.removeprefix(old)
