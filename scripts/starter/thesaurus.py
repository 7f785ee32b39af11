"""A KB of concepts, as a medical vocabulary is: crowded, with many spellings and no counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from encyclopedia import Encyclopedia
from passages import Page, Passage, Run
from spacy.language import Language
from spacy.tokens import Doc

from spacy_he2eel.formats.docs import record_to_doc
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.store import Store
from spacy_he2eel.pipeline.alignment import GIVEN_LINKS, OWN_KB

_SENTENCES, _MAX_WORDS = 3000, 45
_OWN_ANCHOR_KEPT = 0.3
# In a thesaurus a spelling seldom means another entry, and in Wikipedia it often does.
_MISLEADING_KEPT = 0.1


def thesaurus_docs(
    pages: Sequence[Page], encyclopedia: Encyclopedia, folder: Path, nlp: Language, rng: Random
) -> Iterator[Doc]:
    """Writes the KB. Most words are in it, so its texts teach links alone, and no mentions."""
    anchors = Counter[Run]()
    for page in pages:
        anchors.update({run: n for run, n in page.anchors.items() if _is_concept(run)})
    sentences = [s for page in pages for p in page.paragraphs for s in p.sentences()]
    sentences = [s for s in sentences if len(s.text.split()) <= _MAX_WORDS and _concepts(s)]
    sentences.sort(key=lambda s: -min(len(_concepts(s)), 3) - 2 * rng.random())
    sentences = rng.sample(sentences[:_SENTENCES], len(sentences[:_SENTENCES]))
    rows = [encyclopedia.rows[id] for id in dict.fromkeys(run.kb_id for run in anchors)]
    own = (link for sentence in sentences for link in _concepts(sentence))
    anchors.subtract(link for link in own if rng.random() > _OWN_ANCHOR_KEPT)
    meanings = {alias_key(run.text): run.kb_id for run, _ in (+anchors).most_common()[::-1]}
    meanings |= {alias_key(row.name): row.id for row in rows}
    store = Store()
    with store.edit() as writer:
        for row in rows:
            writer.put_entity(row.id, name=row.name)
        for run in +anchors:
            if meanings[alias_key(run.text)] == run.kb_id:
                writer.put_entity(run.kb_id, aliases=[run.text])
    store.save(folder)

    def is_kept(run: Run) -> bool:
        is_clear = meanings.get(alias_key(run.text), run.kb_id) == run.kb_id
        return _is_concept(run) and (is_clear or rng.random() < _MISLEADING_KEPT)

    for sentence in sentences:
        runs = [run if is_kept(run) else Run(run.text) for run in sentence.runs]
        doc = record_to_doc(sentence._replace(runs=runs).record(), nlp)
        doc.spans[GIVEN_LINKS], doc.user_data[OWN_KB] = doc.ents, str(folder)
        doc.set_ents([], default="missing")
        yield doc


def _is_concept(run: Run) -> bool:
    return bool(run.kb_id) and not run.is_name and not any(map(str.isdigit, run.text))


def _concepts(passage: Passage) -> list[Run]:
    return list(filter(_is_concept, passage.runs))
