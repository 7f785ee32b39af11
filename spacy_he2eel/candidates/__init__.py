"""Where a span's candidates come from: a file for each source. No torch, no spaCy.

A source has one or both of two functions. Each is given the candidates found so far for a whole
batch, as rows of `found.FOUND` in order of span, and returns them with its own.

- `match(surfaces, found)` goes by the words alone. Its answer for each distinct surface is kept,
  and the other mentions' evidence draws on it.
- `find(spans, found, queries)` may also use the rest of the document, and the spans' generated
  vectors. Those are None for a shortlist, which should cost little.
"""

from types import ModuleType

from spacy_he2eel.candidates import alias, document, own_name, short_forms, spelling, vector, words

SOURCES = [alias, short_forms, words, spelling, own_name, document, vector]
# Those that a new model has only with the word index.
WITH_WORDS = ("short_forms", "words", "own_name")


def all_sources() -> dict[str, ModuleType]:
    """By the names that saved weights list, in the order that they are asked."""
    return {source.__name__.rpartition(".")[2]: source for source in SOURCES}
