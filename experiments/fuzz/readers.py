"""Fuzzes a reader: any file must give a result or a He2eelError, quickly. Needs `atheris`.

python experiments/fuzz/readers.py READER SEEDS FINDS [-max_total_time=180]

SEEDS is a folder of small sound files, to which libFuzzer adds. The shortest input for each
distinct fault goes to FINDS, and the run goes on.
"""

import json
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import atheris
import spacy

with atheris.instrument_imports(include=["spacy_he2eel"]):
    from spacy_he2eel.errors import He2eelError
    from spacy_he2eel.formats.corpora import nif  # noqa: F401
    from spacy_he2eel.formats.corpora.corpus import read_docs
    from spacy_he2eel.formats.tables import owl, workbook  # noqa: F401
    from spacy_he2eel.formats.tables.entities import read_alias_table, read_entity_table
    from spacy_he2eel.formats.tables.kb_files import Sources, _build_store
    from spacy_he2eel.formats.texts import InputForm, read_inputs
    from spacy_he2eel.formats.wiki.dump_parts import read_batches
    from spacy_he2eel.formats.wiki.mediawiki import read_pages
    from spacy_he2eel.formats.wiki.wiki_site import Site
    from spacy_he2eel.formats.wiki.wikidata_items import read_items
    from spacy_he2eel.formats.wiki.wikitext import parse_article, parse_template

SLOW_SECONDS = 2
NLP = spacy.blank("xx")
# What mutating bytes seldom reaches.
ODD_VALUES: list[Any] = [None, True, 0, -1, 1.5, 1e400, 10**30, "", " ", "\0", "\ud800", [], {}]
ODD_VALUES += [[[]], [None], [{}], {"": 0}, "9" * 5000, "NIL", "²"]
ODD_BYTES = [b"\0", b"\r", b"\xef\xbb\xbf", b"9" * 5000, "²٣\u2028".encode(), b"\\ud800", b"-1"]


def table(path: Path) -> None:
    if list(read_entity_table(path, options=["skip_bad_rows"])):  # Building is far slower.
        _build_store(Sources(path))


def rows(path: Path) -> None:
    for form in (InputForm(), InputForm(None, "name")):
        records = list(read_inputs(path, form, lambda _: None, max_chars=10_000))
        json.dumps(records, ensure_ascii=False).encode()
    list(read_alias_table(path))


def corpus(path: Path) -> None:
    with NLP.memory_zone():
        for doc in read_docs(path, NLP):
            doc.to_bytes()


def brat(path: Path) -> None:
    path.with_suffix(".txt").write_bytes("Norvik Bank met Café Lumo 😀\r\nin Berby.".encode())
    corpus(path)


def wikitext(path: Path) -> None:
    for parse in (parse_article, parse_template):
        parsed = parse(path.read_text("utf-8", "ignore"), Site("en", {}, []))
        json.dumps(parsed, ensure_ascii=False).encode()


def dump(path: Path) -> None:
    for batch in read_batches(path, 0):
        read_pages(batch)


def wikidata(path: Path) -> None:
    for item in read_items(path, lang="en", site="enwiki"):
        "".join([item.qid, item.label, *item.aliases, *item.classes]).encode()


READERS: dict[str, Callable[[Path], None]] = {
    **{f"table.{s}": table for s in ("csv", "txt", "json", "jsonl", "obo", "owl", "ttl")},
    **{f"rows.{s}": rows for s in ("csv", "jsonl")},
    **{f"corpus.{s}": corpus for s in ("jsonl", "json", "xml", "tsv", "pubtator", "ttl")},
    **{"corpus.ann": brat, "page.wiki": wikitext, "dump.xml": dump, "wikidata.json": wikidata},
}


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    rng = Random(seed)
    if rng.random() < 0.05:
        at = rng.randint(0, len(data))
        return (data[:at] + rng.choice(ODD_BYTES) + data[at:])[:max_size]
    if rng.random() < 0.7:
        for parts in ([data], data.splitlines()):
            with suppress(ValueError, RecursionError, IndexError):
                values = [json.loads(part) for part in parts]
                change_a_value(values, rng)
                return "\n".join(map(json.dumps, values)).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def change_a_value(values: list[Any], rng: Random) -> None:
    places: list[tuple[Any, Any]] = [(values, index) for index in range(len(values))]
    for box, key in places:
        if isinstance(inner := box[key], dict | list):
            places += [(inner, k) for k in (inner if type(inner) is dict else range(len(inner)))]
    (box, key), (other, its_key) = rng.choice(places), rng.choice(places)
    if rng.random() < 0.2:
        del box[key]
    else:
        box[key] = json.loads(json.dumps(rng.choice([*ODD_VALUES, *[other[its_key]] * 5])))


def try_reading(path: Path, finds: Path, data: bytes) -> None:
    path.write_bytes(data)
    start, fault = time.process_time(), None
    try:
        READERS[path.name](path)
    except He2eelError:
        pass
    except Exception as error:
        ours = [f for f in traceback.extract_tb(error.__traceback__) if "he2eel" in f.filename]
        where = f"{Path(ours[-1].filename).stem}-{ours[-1].lineno}" if ours else "result"
        fault = f"{type(error).__name__}-{where}"
    if fault := fault or ("slow" if time.process_time() - start > SLOW_SECONDS else None):
        kept = finds / f"{fault}.{path.name}"
        if not kept.exists() or len(data) < kept.stat().st_size:
            kept.write_bytes(data)


if __name__ == "__main__":
    program, reader, seeds, finds, *flags = sys.argv
    warnings.simplefilter("ignore")
    Path(finds).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        options = [program, seeds, "-max_len=12000", "-timeout=20", f"-artifact_prefix={finds}/"]
        attempt = partial(try_reading, Path(scratch, reader), Path(finds))
        atheris.Setup([*options, *flags], lambda data: attempt(data), custom_mutator=mutate)
        atheris.Fuzz()
