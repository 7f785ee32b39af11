"""he2eel kb"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from spacy_he2eel.cli.options import ColumnOption, ReadingOption, UrlOption

app = Typer(help="Build, inspect and change knowledge bases.", no_args_is_help=True)

_Out = Annotated[Path, Argument(help="The KB folder to write.")]
_Kb = Annotated[Path, Argument(help="A KB folder, or the kb folder inside a saved pipeline.")]


@app.command()
def build(
    out: _Out,
    entities: Annotated[
        Path,
        Option(
            help="A table of id and name, with optional aliases, description, types, alt_ids, "
            "count, exact, always and never; or an ontology."
        ),
    ],
    aliases: Annotated[
        list[Path] | None, Option(help="Table of alias and id; optional count. May be repeated.")
    ] = None,
    corpus: Annotated[
        list[Path] | None,
        Option(help="Training text whose mentions become aliases. May be repeated."),
    ] = None,
    url_template: UrlOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    alias_column: Annotated[
        list[str] | None, Option(metavar="FIELD=COLUMN", help="As --column, for the alias tables.")
    ] = None,
) -> None:
    """Build a KB folder from tables and labelled text."""
    from spacy_he2eel.formats.tables.kb_files import Sources, build_kb

    sources = Sources(
        entities,
        aliases=aliases or (),
        corpora=corpus or (),
        url_template=url_template,
        columns=column or (),
        alias_columns=alias_column or (),
        options=kb_option or (),
    )
    print(f"Wrote {out}: {len(build_kb(out, sources))} entities")


@app.command()
def wikipedia(
    dump: Annotated[
        list[Path],
        Argument(help="A MediaWiki XML dump: its files, plain, .bz2 or .gz, or their folder."),
    ],
    out: _Out,
    pages_only: Annotated[
        bool, Option("--pages-only", help="Make no entities of linked pages that the dump lacks.")
    ] = False,
    max_entities: Annotated[
        int | None, Option(min=1, help="Keep only this many entities, the most linked.")
    ] = None,
    max_paragraphs: Annotated[
        int | None, Option(min=0, help="Write only this many paragraphs. All are still counted.")
    ] = None,
    dev_paragraphs: Annotated[
        int, Option(min=0, help="Keep this many paragraphs out of the counts, in dev.jsonl.gz.")
    ] = 0,
    unlinked_mentions: Annotated[
        bool,
        Option("--unlinked-mentions", help="Also mark a page's subject and repeated anchors."),
    ] = False,
    disambiguation_template: Annotated[
        list[str] | None, Option(help="A template that marks such pages. May be repeated.")
    ] = None,
    page_seconds: Annotated[
        float, Option(min=0.1, max=86_400, help="Give up parsing a page after this long.")
    ] = 30,
    resume: Annotated[
        bool,
        Option(
            "--resume",
            envvar="HE2EEL_RESUME",
            help="Go on with an interrupted run, if there is one.",
        ),
    ] = False,
    n_process: Annotated[
        int | None, Option(min=1, help="Worker processes. Default: one for each core.")
    ] = None,
) -> None:
    """Build a KB folder, with linked paragraphs to train on, from a Wikipedia dump."""
    from spacy_he2eel.formats.wiki.wikipedia import Options, build_wikipedia_kb
    from spacy_he2eel.formats.wiki.wikipedia_rows import DEV, PARAGRAPHS

    options = Options(
        pages_only=pages_only,
        max_entities=max_entities,
        max_paragraphs=max_paragraphs,
        dev_paragraphs=dev_paragraphs,
        unlinked_mentions=unlinked_mentions,
        disambiguation_template=disambiguation_template or (),
        page_seconds=page_seconds,
    )
    built = build_wikipedia_kb(dump, out, options, resume=resume, n_process=n_process)
    print(f"Wrote {out}: {built.entities} entities, {built.without_page} with no page in the dump")
    print(f"Wrote {out / PARAGRAPHS}: {built.paragraphs} paragraphs")
    if dev_paragraphs:
        print(f"Wrote {out / DEV}: {built.dev_paragraphs} paragraphs")


@app.command()
def wikidata(
    dump: Annotated[Path, Argument(help="A Wikidata JSON dump: plain, .bz2 or .gz.")],
    out: _Out,
    lang: Annotated[str, Option(help="Wikidata's code for the language of the names.")] = "en",
    wikipedia_kb: Annotated[
        Path | None, Option(help="Write this KB from `kb wikipedia`, with QIDs as its ids.")
    ] = None,
    site: Annotated[
        str | None, Option(help="The wiki whose titles to use. Default: enwiki for en, and so on.")
    ] = None,
) -> None:
    """Build a KB folder from a Wikidata dump, or give a Wikipedia KB its QIDs."""
    from spacy_he2eel.formats.wiki.wikidata import build_wikidata_kb

    size, with_qid = build_wikidata_kb(dump, out, lang=lang, site=site, wikipedia_kb=wikipedia_kb)
    print(f"Wrote {out}: {size} entities" + (f", {with_qid} with a QID" if wikipedia_kb else ""))


@app.command()
def add(
    kb: _Kb,
    file: Annotated[Path, Argument(help="An entity table. A known id merges into its entity.")],
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
) -> None:
    """Add entities to a KB folder, in place."""
    from spacy_he2eel.formats.tables.kb_edits import add_entities
    from spacy_he2eel.formats.tables.reading import Reading

    added, merged = add_entities(kb, file, Reading.of_flags(column, kb_option))
    print(f"Wrote {kb}: {added} entities added, {merged} merged")


@app.command()
def remove(kb: _Kb, ids: Annotated[list[str], Argument(metavar="ID...")]) -> None:
    """Remove entities from a KB folder, in place."""
    from spacy_he2eel.formats.tables.kb_edits import remove_entities

    print(f"Wrote {kb}: {remove_entities(kb, ids)} entities removed")


@app.command()
def remove_alias(
    kb: _Kb,
    id: Annotated[str, Argument(help="The entity's.")],
    aliases: Annotated[list[str], Argument(metavar="ALIAS...")],
) -> None:
    """Remove an entity's aliases from a KB folder, in place."""
    from spacy_he2eel.formats.tables.kb_edits import remove_words
    from spacy_he2eel.kb.writer import Writer

    print(f"Wrote {kb}: {remove_words(kb, id, aliases, Writer.remove_alias)} aliases removed")


@app.command()
def remove_rule(
    kb: _Kb,
    id: Annotated[str, Argument(help="The entity's.")],
    words: Annotated[list[str], Argument(metavar="WORDS...")],
) -> None:
    """Take words out of an entity's exact, always and never in a KB folder, in place."""
    from spacy_he2eel.formats.tables.kb_edits import remove_words
    from spacy_he2eel.kb.writer import Writer

    print(f"Wrote {kb}: {remove_words(kb, id, words, Writer.remove_rule)} rules removed")


@app.command()
def info(
    kb: Annotated[Path, Argument(help="A KB folder or an entity table.")],
    alias: Annotated[str | None, Argument(help="Show what this string would retrieve.")] = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
) -> None:
    """Check a KB and print its size, or print the entities that a string leads to, as JSON."""
    from spacy_he2eel.evaluation.kb_info import overview, retrieval
    from spacy_he2eel.formats.tables.kb_files import open_store
    from spacy_he2eel.formats.tables.reading import Reading

    store = open_store(kb, Reading.of_flags(column, kb_option))
    found = overview(store) if alias is None else retrieval(store, alias)
    print(json.dumps(found, indent=2, ensure_ascii=False))


@app.command()
def index(
    kb: _Kb,
    model: Annotated[
        str, Option(help="A trained pipeline. Any with its encoder can use the index.")
    ] = "starter",
) -> None:
    """Index a KB folder's entity vectors, in place, so that a pipeline need not on first use."""
    from spacy_he2eel.kb import DiskKB
    from spacy_he2eel.kb.store import Store
    from spacy_he2eel.pipeline.loading import load_pipeline

    nlp, linker = load_pipeline(model, kb=None, inference=None, gpu_id=-1)
    linker.configure(candidates="all")
    with Store.changing(kb) as store:
        linker.set_kb(DiskKB(nlp.vocab, store=store))
        linker.entity_vectors(afresh=True)
    print(f"Wrote {kb}: {len(store)} entities indexed")
