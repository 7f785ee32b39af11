"""Docs of Wikipedia and the news, and the KBs that they are read with."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

import spacy
from encyclopedia import Encyclopedia
from labels import Labeller
from namesakes import Namesakes
from passages import Page, Passage, Run, read_news, read_pages
from spacy.tokens import Doc
from spacy.util import minibatch
from tables import Habits, draw_table, to_store
from thesaurus import thesaurus_docs
from tqdm import tqdm

from spacy_he2eel.formats.tables.kb_files import Sources, build_kb
from spacy_he2eel.training.corpora import OWN_KB

_PARAGRAPHS_A_PAGE, _BROAD_SHARE, _CUT_SHARE, _RENAMED_SHARE = 8, 0.14, 0.6, 0.75
_PAGES_A_KB, _STORIES_A_KB, _NAMESAKES_A_KB, _BROAD_NEWS_PASSES = 3, 6, 20, 2
_NAMES_A_CONCEPT = 4
NEWS = "aida/train.jsonl"


class Group(NamedTuple):
    """Passages that are read with one KB: the broad one, or a table of their own."""

    passages: list[Passage]
    own_anchors: Counter[Run]
    is_broad: bool
    namesakes_only: bool = False


class Material(NamedTuple):
    """What all of the texts and tables are drawn from."""

    encyclopedia: Encyclopedia
    pages: list[Page]
    news: list[Passage]
    data: Path

    @classmethod
    def read(cls, data: Path) -> Self:
        """`data` holds wikipedia/ and aida/."""
        wikipedia = data / "wikipedia"
        encyclopedia = Encyclopedia(wikipedia / "entities.tsv.gz", wikipedia / "aliases.tsv.gz")
        pages = read_pages(wikipedia / "paragraphs.jsonl.gz")
        return cls(encyclopedia, pages, read_news(data / NEWS), data)


class BroadKB(NamedTuple):
    """The whole encyclopedia as a KB. Its counts lack the `withheld` anchors."""

    folder: Path
    withheld: Counter[Run]


def name_groups(material: Material, rng: Random) -> list[Group]:
    """The passages of Wikipedia and of the news, in groups of random order."""
    groups = [*wikipedia_groups(material.pages, rng), *news_groups(material.news, rng)]
    rng.shuffle(groups)
    return groups


def build_broad_kb(material: Material, groups: Sequence[Group], folder: Path) -> BroadKB:
    """With the anchor counts, less those of the groups that are read with it."""
    withheld = Counter[Run]()
    for group in groups:
        withheld.update(group.own_anchors if group.is_broad else ())
    write_aliases(material.encyclopedia, withheld, aliases := folder.with_name("aliases.tsv"))
    entities = material.data / "wikipedia/entities.tsv.gz"
    build_kb(folder, Sources(entities, aliases=[aliases], corpora=[material.data / NEWS]))
    aliases.unlink()
    return BroadKB(folder, withheld)


def name_docs(
    material: Material, groups: Sequence[Group], broad: BroadKB, tables: Path, rng: Random
) -> Iterator[Doc]:
    """The groups' Docs, mixed with those of thesauri. Their tables are written into `tables`."""
    encyclopedia = material.encyclopedia
    concepts = thesaurus_docs(material.pages, encyclopedia, tables, spacy.blank("en"), Random(0))
    for doc in with_concepts(docs(groups, encyclopedia, tables, rng), concepts):
        doc.user_data.setdefault(OWN_KB, str(broad.folder))
        yield doc


def with_concepts(names: Iterator[Doc], concepts: Iterator[Doc]) -> Iterator[Doc]:
    for concept in concepts:
        yield from (*islice(names, _NAMES_A_CONCEPT), concept)
    yield from names


def wikipedia_groups(pages: list[Page], rng: Random) -> Iterator[Group]:
    for some in minibatch(rng.sample(pages, len(pages)), _PAGES_A_KB):
        passages: list[Passage] = []
        for page in some:
            count = min(len(page.paragraphs), _PARAGRAPHS_A_PAGE)
            for paragraph in rng.sample(page.paragraphs, count):
                passages += paragraph.sentences() if rng.random() < _CUT_SHARE else [paragraph]
        anchors = sum((page.anchors for page in some), Counter[Run]())
        yield Group(passages, anchors, is_broad=rng.random() < _BROAD_SHARE)
        # Few links can be renamed, so those are sought in all of the paragraphs.
        sentences = [s for page in some for p in page.paragraphs for s in p.sentences()]
        yield Group(sentences, anchors, is_broad=False, namesakes_only=True)


def news_groups(news: list[Passage], rng: Random) -> Iterator[Group]:
    for is_broad in [False] + [True] * _BROAD_NEWS_PASSES:
        for stories in minibatch(rng.sample(news, len(news)), _STORIES_A_KB):
            yield Group(stories, Counter(), is_broad)


def write_aliases(encyclopedia: Encyclopedia, own: Counter[Run], path: Path) -> None:
    """The anchor counts, less `own`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(("alias", "id", "count"))
        for row in encyclopedia.rows.values():
            left = ((alias, n - own[Run(alias, row.id)]) for alias, n in row.aliases.items())
            table.writerows((alias, row.id, count) for alias, count in left if count > 0)


def docs(
    groups: Sequence[Group], encyclopedia: Encyclopedia, tables: Path, rng: Random
) -> Iterator[Doc]:
    everything = [p for group in groups if not group.namesakes_only for p in group.passages]
    labeller = Labeller(spacy.blank("en"), (passage.text for passage in everything))
    candidates = (p for group in groups if group.namesakes_only for p in group.passages)
    namesakes = Namesakes(encyclopedia, (link for p in candidates for link in p.links))
    for number, group in enumerate(tqdm(groups, mininterval=5)):
        passages = group.passages
        if group.is_broad:
            for passage in passages:
                yield labeller.doc(passage, encyclopedia.rows.__contains__, rng, is_broad=True)
            continue
        habits, rows = Habits.draw(rng), []
        if group.namesakes_only or rng.random() < _RENAMED_SHARE:
            renamed = [namesakes.rename(passage, rng) for passage in passages]
            if group.namesakes_only:
                renamed = [pair for pair in renamed if pair[1]]
                renamed = rng.sample(renamed, min(len(renamed), _NAMESAKES_A_KB))
            passages = [passage for passage, _ in renamed]
            rows = [row for _, bearers in renamed for row in bearers]
        rows += draw_table(passages, group.own_anchors, encyclopedia, habits, rng)
        rng.shuffle(rows)
        to_store(rows, habits).save(folder := tables / str(number))
        ids = {row.id for row in rows}
        for passage in passages:
            doc = labeller.doc(passage, ids.__contains__, rng, is_broad=False)
            doc.user_data[OWN_KB] = str(folder)
            yield doc
