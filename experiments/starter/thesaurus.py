"""KBs of concepts, as a medical vocabulary is: crowded, with many spellings and no counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from random import Random

from encyclopedia import Encyclopedia
from passages import Page, Passage, Run
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch
from terms import Terms, acronym, inverted

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.evidence.names import name_evidence
from spacy_he2eel.formats.corpora.docs import record_to_doc
from spacy_he2eel.formats.wiki.wiki_site import split_qualifier
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.store import Store
from spacy_he2eel.training.corpora import GIVEN_LINKS, OWN_KB

_TEXTS, _TEXTS_A_KB, _MAX_WORDS = 3200, 320, 50
_CASINGS = (str, str, str.title, str.title, str.title, str.capitalize, str.upper)
_SYNONYMS, _LOOKALIKES, _NEIGHBOURS = 6, (0, 1, 3), (0, 0, 1, 2, 4, 7)
_LEFT_OUT, _NAMED_OTHERWISE, _UNLISTED, _REWORDED, _INVERTED = 0.05, 0.4, 0.5, 0.3, 0.4
_ALIAS_SHARED = 0.15
# Of acronyms.
_DEFINED, _REPEATED, _ONLY_ABBREVIATED, _ACRONYM_LISTED, _CLASH = 0.2, 0.35, 0.1, 0.6, 0.4
# An unlisted spelling further off than this could only be guessed.
_LEAST_OVERLAP = 0.4


def thesaurus_docs(
    pages: Sequence[Page], encyclopedia: Encyclopedia, folder: Path, nlp: Language, rng: Random
) -> Iterator[Doc]:
    """Writes the KBs. Most words are in one, so the texts teach links alone, and no mentions."""
    sentences = [s for page in pages for p in page.paragraphs for s in p.sentences()]
    sentences = [s for s in sentences if len(s.text.split()) <= _MAX_WORDS and _concepts(s)]
    terms = Terms(dict.fromkeys(link.text for s in sentences for link in _concepts(s)), rng)
    # Terms of several words are the harder ones.
    sentences.sort(key=lambda s: -min(len(" ".join(_texts(s)).split()), 6) - 3 * rng.random())
    chosen = sentences[:_TEXTS]
    for number, some in enumerate(minibatch(rng.sample(chosen, len(chosen)), _TEXTS_A_KB)):
        thesaurus = _Thesaurus(encyclopedia, terms, rng)
        passages = [thesaurus.take_in(sentence) for sentence in some]
        thesaurus.to_store().save(kb := folder / f"thesaurus-{number}")
        for passage in passages:
            doc = record_to_doc(passage.record(), nlp)
            doc.spans[GIVEN_LINKS], doc.user_data[OWN_KB] = doc.ents, str(kb)
            doc.set_ents([], default="missing")
            yield doc


class _Thesaurus:
    """Grows around the links that it takes in. An entry's first term is its name."""

    def __init__(self, encyclopedia: Encyclopedia, terms: Terms, rng: Random) -> None:
        self._encyclopedia, self._terms, self._rng = encyclopedia, terms, rng
        self._entries: dict[str, list[str]] = {}
        self._rivals: list[list[str]] = []
        self._said: dict[str, str] = {}  # The entity that each mention's key stands for.

    def take_in(self, sentence: Passage) -> Passage:
        runs, defined = list[Run](), None
        for run in sentence.runs:
            if not _is_concept(run):
                runs.append(Run(run.text))
            elif defined and self._chance(_REPEATED):
                runs.append(defined)
            elif self._said.setdefault(alias_key(run.text), run.kb_id) != run.kb_id:
                runs.append(Run(run.text))
            else:
                written = self._written(run)
                defined = written[2] if len(written) > 1 else defined
                runs += written
        return sentence._replace(runs=runs)

    def to_store(self) -> Store:
        """In a thesaurus a spelling seldom means another entry, and in Wikipedia it often does."""
        store, numbers = Store(), count()
        entries = {
            id: [term for term in terms if self._said.get(alias_key(term), id) == id] or terms
            for id, terms in self._entries.items()
            if terms
        }
        taken = {*self._said, *(alias_key(term) for terms in entries.values() for term in terms)}
        for terms in self._rivals:
            if alias_key(terms[0]) not in taken:
                entries[f"rival {next(numbers)}"] = terms
                taken.add(alias_key(terms[0]))
        with store.edit() as writer:
            for id, terms in self._rng.sample(list(entries.items()), len(entries)):
                name, *aliases = self._styled(terms)
                writer.put_entity(id, name=name, aliases=aliases)
        return store

    def _written(self, link: Run) -> list[Run]:
        """The link as the text will have it: as it was, reworded, or with an acronym."""
        if link.kb_id not in self._entries:
            self._entries[link.kb_id] = self._entry(link)
        if not (terms := self._entries[link.kb_id]):
            return [Run(link.text, NIL)]
        overlap = max(name_evidence(link.text, term).trigram_overlap for term in terms)
        if overlap < _LEAST_OVERLAP or not self._chance(_UNLISTED):
            terms.append(link.text)
        if short := acronym(link.text):
            if self._chance(_ONLY_ABBREVIATED):
                terms.append(short)
                return [Run(short, link.kb_id)]
            if self._chance(_DEFINED):
                terms += [short] * self._chance(_ACRONYM_LISTED)
                for other in self._rng.sample(self._encyclopedia.described, self._chance(_CLASH)):
                    self._rivals.append([split_qualifier(other.name)[0], short])
                return [link, Run(" ("), Run(short, link.kb_id), Run(")")]
        if self._chance(_REWORDED):
            terms.append(link.text)
            link = Run(self._terms.reworded(link.text), link.kb_id)
            self._said.setdefault(alias_key(link.text), link.kb_id)
        return [link]

    def _entry(self, link: Run) -> list[str]:
        """No terms if it is left out. Its rivals are made either way."""
        rng, row = self._rng, self._encyclopedia.rows.get(link.kb_id)
        for other in self._encyclopedia.lookalikes(link.text, rng.choice(_LOOKALIKES), rng):
            self._rivals.append([split_qualifier(other.name)[0]])
        if row is None or self._chance(_LEFT_OUT):
            return []
        for place in range(rng.choice(_NEIGHBOURS)):
            is_shared = place == 0 and self._chance(_ALIAS_SHARED)
            self._rivals.append([self._terms.neighbour(link.text), *[link.text] * is_shared])
        others = Counter(row.aliases)
        others.pop(link.text, None)
        synonyms = [alias for alias, _ in others.most_common(rng.randint(0, _SYNONYMS))]
        name = [self._terms.synonym(link.text)] * self._chance(_NAMED_OTHERWISE)
        return [*name, split_qualifier(row.name)[0], *synonyms]

    def _styled(self, terms: Sequence[str]) -> list[str]:
        casing, styled = self._rng.choice(_CASINGS), []
        for term in terms:
            forms = [inverted(term), term] if self._chance(_INVERTED) else [term]
            styled += [form if form.isupper() else casing(form) for form in forms]
        return styled

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability


def _is_concept(run: Run) -> bool:
    return bool(run.kb_id) and not run.is_name and run.text[0].isalpha()


def _concepts(passage: Passage) -> list[Run]:
    return list(filter(_is_concept, passage.runs))


def _texts(passage: Passage) -> list[str]:
    return [link.text for link in _concepts(passage)]
