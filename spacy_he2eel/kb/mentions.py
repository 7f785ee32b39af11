"""How the mentions of one document relate to each other."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.kb.keys import words_of

Words = tuple[str, ...]

_MAX_FULLER_FORMS = 4


class MentionIndex:
    """The distinct mentions, by their normalised words."""

    def __init__(self, text: Text, mentions: Sequence[Bounds]) -> None:
        self._text = text
        self.examples: dict[Words, Bounds] = {}
        self.definitions: dict[Words, Words] = {}
        self._containing: dict[str, list[Words]] = defaultdict(list)
        self._fuller_forms: dict[Words, list[Words]] = {}
        by_end = {bounds.end_word: bounds for bounds in mentions}
        for bounds in sorted(mentions):
            words, before = self.words(bounds), bounds.start_word - 1
            if (
                before in by_end
                and text.surface(before, before + 1) == "("
                and self._is_short(bounds)
            ):
                self.definitions.setdefault(words, self.words(by_end[before]))
            if words not in self.examples:
                self.examples[words] = bounds
                for word in set(words):
                    self._containing[word].append(words)

    def words(self, bounds: Bounds) -> Words:
        return words_of(self._text.surface(*bounds))

    def fuller_forms(self, words: Words) -> list[Words]:
        """What the text defines these words as, in brackets, and the mentions that contain them."""
        if words not in self._fuller_forms:
            rarest = min((self._containing.get(word, []) for word in words), key=len, default=[])
            longer = (form for form in rarest if form != words and set(words) <= set(form))
            defined = [self.definitions[words]] if words in self.definitions else []
            self._fuller_forms[words] = [*defined, *islice(longer, _MAX_FULLER_FORMS)]
        return self._fuller_forms[words]

    def _is_short(self, bounds: Bounds) -> bool:
        """Tells "Norvik Air (NVA)" from "Ada Lund (Norway)"."""
        surface = self._text.surface(*bounds)
        return 2 * sum(char.isupper() for char in surface) >= sum(map(str.isalpha, surface))
