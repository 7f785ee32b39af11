"""Make the starter's training data: texts, the tables that they name, and tables of synonyms."""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import Annotated

import srsly
import typer
from make_corpus import Material, build_broad_kb, name_docs, name_groups
from make_tables import near_miss_docs, table_docs
from spacy.tokens import Doc
from spacy.util import minibatch
from unlabelled import write_unlabelled

from spacy_he2eel.formats.corpora.doc_bin import write_doc_bin
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.training.corpora import KIND, OWN_KB

_SHARE_OF_TABLES, _TEXTS_A_RUN = 0.5, 12


def main(
    data: Annotated[Path, typer.Argument(help="Holds wikipedia/, aida/ and domains/.")],
    output: Annotated[Path, typer.Argument(help="For the corpora and their tables.")],
    names: Annotated[int, typer.Option(help="Texts of the encyclopedia in train.spacy.")] = 4_000,
    domains: Annotated[bool, typer.Option(help="Without, only train.spacy is made.")] = True,
) -> None:
    material, rng = Material.read(data), Random(0)
    for folder in ("tables", "synonyms"):
        shutil.rmtree(output / folder, ignore_errors=True)
    groups = name_groups(material, rng)
    broad, runs = build_broad_kb(material, groups, output / "kb"), []
    if domains:
        copy_synonyms(data / "domains/train", output / "synonyms")
        write_unlabelled(data, output / "unlabelled.jsonl")
        write_dev(data / "domains/benchmark", output / "dev.jsonl")
        of_tables, documents = table_docs(material, broad, output / "tables")
        tables = by_table(of_tables)
        near_misses = near_miss_docs(material, output / "tables/near")
        write([*chain(*tables), *near_misses], output / "tables.spacy")
        write(documents, output / "documents.spacy")
        runs = list(share_of_each_kind(in_runs(tables), Random(0)))
    of_names = name_docs(material, groups, broad, output / "tables/names", rng)
    runs += in_runs(by_table(islice(of_names, names)))
    rng.shuffle(runs)  # Not the texts: an epoch then opens few tables.
    write(list(chain(*runs)), output / "train.spacy")


def write_dev(benchmark: Path, path: Path) -> None:
    """The benchmark's dev texts, each with its table and its language."""
    languages = srsly.read_json(Path(__file__).parents[1] / "benchmarks/languages.json")
    records = (
        record | {"kb": str(table.resolve()), "lang": languages.get(table.parent.name, "en")}
        for table in sorted(benchmark.glob("*/entities.tsv.gz"))
        for _, record in read_numbered_texts(table.with_name("dev.jsonl.gz"))
    )
    srsly.write_jsonl(path, records)


def copy_synonyms(domains: Path, folder: Path) -> None:
    """The tables whose aliases the word vectors learn from."""
    folder.mkdir(parents=True)
    for path in (*domains.glob("synonyms/*"), *domains.glob("craft*/entities*")):
        shutil.copyfile(path, folder / f"{path.parent.name}-{path.name}")


def by_table(docs: Iterable[Doc]) -> list[list[Doc]]:
    """The Docs of each table and kind."""
    tables: dict[tuple[str, str | None], list[Doc]] = {}
    for doc in docs:
        tables.setdefault((doc.user_data[OWN_KB], doc.user_data.get(KIND)), []).append(doc)
    return list(tables.values())


def in_runs(tables: Iterable[Sequence[Doc]]) -> list[list[Doc]]:
    """A small table's Docs are one run, and a large one's several."""
    return [run for docs in tables for run in minibatch(docs, _TEXTS_A_RUN)]


def share_of_each_kind(runs: Iterable[list[Doc]], rng: Random) -> Iterator[list[Doc]]:
    """A random share of the runs, with at least one of every kind."""
    kinds: dict[str, list[list[Doc]]] = {}
    for run in runs:
        kinds.setdefault(run[0].user_data[KIND], []).append(run)
    for own in kinds.values():
        yield from rng.sample(own, math.ceil(_SHARE_OF_TABLES * len(own)))


def write(docs: Sequence[Doc], path: Path) -> None:
    """Write the Docs, and print their counts."""
    written, n_tables = write_doc_bin(docs, path), len({doc.user_data[OWN_KB] for doc in docs})
    print(f"Wrote {path}: {written}, {sum(map(len, docs)):,} words, {n_tables:,} tables")


if __name__ == "__main__":
    typer.run(main)
