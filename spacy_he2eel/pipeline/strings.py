"""spaCy saves every string that its Vocab has met, and so every word of the training texts."""

from pathlib import Path

import spacy
import srsly
from spacy.language import Language
from spacy.strings import StringStore
from spacy.util import load_config
from spacy.vocab import Vocab

_STRINGS = Path("vocab", "strings.json")
# Any other may keep hashes whose strings it will ask for.
_NEED_NO_STRINGS = {"he2eel", "sentencizer"}


def save_without_words(nlp: Language, folder: Path) -> None:
    """Of its strings, only the labels and the keys of word vectors are saved."""
    nlp.to_disk(folder, exclude=["strings"])
    labels = (label for own in nlp.pipe_labels.values() for label in own)
    StringStore([*labels, *_with_vectors(nlp.vocab)]).to_disk(folder / _STRINGS)


def forget_saved_words(vocab: Vocab, pipeline: Path, keep: set[str]) -> None:
    """Those that a pipeline of format 1 or 2 has just brought, or its next save would have them."""
    if not ((pipeline / _STRINGS).is_file() and (pipeline / "config.cfg").is_file()):
        return
    config = load_config(pipeline / "config.cfg")
    if not {part.get("factory") for part in config["components"].values()} <= _NEED_NO_STRINGS:
        return
    in_use = set(_with_vectors(vocab))
    for word in vocab:
        in_use |= {word.text, word.lower_, word.norm_, word.shape_, word.prefix_, word.suffix_}
    in_use.update(spacy.blank(vocab.lang).vocab.strings)
    words = set(srsly.read_json(pipeline / _STRINGS)) - in_use - keep
    # The public ways to load a StringStore only add to it.
    vocab.strings._reset_and_load([string for string in vocab.strings if string not in words])


def _with_vectors(vocab: Vocab) -> list[str]:
    return [vocab.strings[key] for key in vocab.vectors if key in vocab.strings]
