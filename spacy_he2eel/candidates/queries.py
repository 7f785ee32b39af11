"""What a span's vector is generated from."""

import numpy as np

from spacy_he2eel.candidates.context import Context, InContext
from spacy_he2eel.episode.text import Text
from spacy_he2eel.episode.vectors import MENTION_WIDTH, QUERY_INPUTS, VECTOR_WIDTH, Vectors
from spacy_he2eel.kb.arrays import Coded, encode
from spacy_he2eel.kb.embedding import unit
from spacy_he2eel.kb.keys import split_words

_SENTENCE_WORDS = 15


def query_inputs(spans: InContext) -> Vectors:
    """`[spans, query inputs, vector width]`: unit vectors, each in its own part, or zeros."""
    inputs, scope = np.zeros((len(spans), len(QUERY_INPUTS), VECTOR_WIDTH), np.float32), spans.scope
    if scope.vectors is None or not len(spans):
        return inputs
    embedder, fuller = scope.vectors.embedder, spans.fuller_forms
    fullest = np.where(fuller.sizes > 0, fuller.first(fuller.items), -1)
    forms, codes = encode(np.append(spans.forms, fullest))
    said = Coded([*spans.context.forms, (0, ())], forms).tolist()
    names = Coded.of(words for _, words in said).take(codes)
    mentions = embedder.mentions(names.values)[names.codes]
    inputs[:, 0, :MENTION_WIDTH], inputs[:, 1, :MENTION_WIDTH] = np.split(mentions, 2)
    texts = Coded([lookup.text for lookup in scope.lookups], spans.documents).tolist()
    around = map(_around, texts, *spans.surfaces.bounds.T.tolist())
    inputs[:, 2, MENTION_WIDTH:] = embedder.contexts(map(split_words, around))
    inputs[:, 3:, MENTION_WIDTH:] = spans.context.once(_of_documents)[spans.documents]
    inputs[~scope.has_vectors[spans.documents]] = 0
    return inputs


def _of_documents(context: Context) -> Vectors:
    """`[documents, 2, context width]`: of each one's words, and of the entities linked in it."""
    scope, (documents, numbers, _) = context.scope, context.linked
    assert scope.vectors is not None
    new = [lookup for lookup in scope.lookups if "vector" not in lookup.text_cache]
    whole = scope.vectors.embedder.contexts(split_words(lookup.text.chars) for lookup in new)
    for lookup, vector in zip(new, whole, strict=True):
        lookup.text_cache["vector"] = vector
    texts = np.array([lookup.text_cache["vector"] for lookup in scope.lookups])
    linked = np.zeros_like(texts)
    np.add.at(linked, documents, scope.vectors_of(documents, numbers)[:, MENTION_WIDTH:])
    return np.stack([texts, unit(linked)], axis=1)


def _around(text: Text, start: int, end: int) -> str:
    before = text.start_chars[max(start - _SENTENCE_WORDS, 0)], text.start_chars[start]
    after = text.end_chars[end - 1], text.end_chars[min(end + _SENTENCE_WORDS, len(text)) - 1]
    return f"{text.chars[slice(*before)]} {text.chars[slice(*after)]}"
