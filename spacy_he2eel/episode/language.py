"""What libraries know of a language's words: wordfreq's frequencies, and Snowball's stems."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from math import log10
from typing import Any

import Stemmer
import wordfreq
from wordfreq.preprocess import preprocess_text

from spacy_he2eel.caching import kept_for_strings

ENGLISH = "en"
# The key in `Doc.user_data` of a text's own language, where it is not its pipeline's.
LANGUAGE = "he2eel_lang"
# spaCy's codes, where the library has another. Text in "xx" is most often English.
_IN_WORDFREQ = {"hr": "sh", "sr": "sh", "nn": "nb", "tl": "fil", "xx": ENGLISH}
_IN_SNOWBALL = {"hr": "sr", "nb": "no", "nn": "no", "xx": ENGLISH}
# The lists end at one in a million words, and the commonest word is about one in twenty.
_RAREST, _RANGE = -6.5, 5
_LANGUAGES_KEPT = 100


@kept_for_strings
def commonness(word: str, language: str) -> float:
    """On a logarithmic scale, from 0 for a word that the language's list lacks to 1 for "the"."""
    if not (frequencies := _frequencies(language)):
        return 0.0
    code: Any = _IN_WORDFREQ.get(language, language)
    share = frequencies.get(preprocess_text(word, code))
    return (log10(share) - _RAREST) / _RANGE if share else 0.0


def has_frequencies(language: str) -> bool:
    """Whether `commonness` knows the language with this code."""
    return bool(_frequencies(language))


@kept_for_strings
def stem_in(word: str, language: str) -> str:
    """The stem of a word in lower case, or the word itself if the language has no stemmer."""
    return stemmer.stemWord(word) if (stemmer := _stemmer(language)) else word


@lru_cache(maxsize=_LANGUAGES_KEPT)
def _frequencies(language: str) -> Mapping[str, float]:
    """The small lists, since every language has one, and they are read in milliseconds."""
    code = _IN_WORDFREQ.get(language, language)
    is_listed = code in wordfreq.available_languages("small")
    return wordfreq.get_frequency_dict(code, "small") if is_listed else {}


@lru_cache(maxsize=_LANGUAGES_KEPT)
def _stemmer(language: str) -> Stemmer.Stemmer | None:
    with suppress(KeyError):
        return Stemmer.Stemmer(_IN_SNOWBALL.get(language, language), 0)
    return None
