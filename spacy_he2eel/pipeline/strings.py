"""spaCy saves every string that its Vocab has met, and so every word of the training texts."""

from pathlib import Path
from weakref import ref

from spacy.language import Language
from spacy.strings import StringStore
from spacy.vocab import Vocab

_STRINGS = Path("vocab", "strings.json")
# Any other may keep hashes whose strings it will ask for.
_NEED_NO_STRINGS = {"he2eel", "sentencizer"}
_MOST_IN_A_NEW_VOCAB = 100_000  # One that is shared with a large model is not worth copying.


def save_without_words(nlp: Language, folder: Path) -> None:
    """Save a pipeline with none of its Vocab's strings but labels and word vectors' keys."""
    nlp.to_disk(folder, exclude=["strings"])
    labels = (label for own in nlp.pipe_labels.values() for label in own)
    StringStore([*labels, *_with_vectors(nlp.vocab)]).to_disk(folder / _STRINGS)


class NewVocab:
    """What a pipeline's Vocab held when its linker was made, and so before anything was loaded."""

    def __init__(self, nlp: Language) -> None:
        is_new = len(nlp.vocab.strings) <= _MOST_IN_A_NEW_VOCAB
        self._nlp, self._strings = ref(nlp), set(nlp.vocab.strings) if is_new else None

    def forget_loaded_words(self, keep: set[str]) -> None:
        """Drop from the Vocab the words that a pipeline of format 1 or 2 has brought, but `keep`.

        Its next save would otherwise hold them. Nothing is dropped if another component may need
        them.
        """
        if (nlp := self._nlp()) is None or self._strings is None:
            return
        if not set(nlp.pipe_factories.values()) <= _NEED_NO_STRINGS:
            return
        vocab = nlp.vocab
        in_use = self._strings | keep | set(_with_vectors(vocab))
        for word in vocab:
            in_use |= {word.text, word.lower_, word.norm_, word.shape_, word.prefix_, word.suffix_}
        for tokens in (getattr(nlp.tokenizer, "rules", None) or {}).values():
            in_use.update(value for token in tokens for value in token.values())
        # The public ways to load a StringStore only add to it.
        vocab.strings._reset_and_load([string for string in vocab.strings if string in in_use])


def _with_vectors(vocab: Vocab) -> list[str]:
    return [vocab.strings[key] for key in vocab.vectors if key in vocab.strings]
