"""he2eel convert"""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from spacy_he2eel.cli.options import (
    ColumnOption,
    LangOption,
    ReadingOption,
    SplitOption,
)
from spacy_he2eel.cli.overwriting import refuse_to_overwrite
from spacy_he2eel.errors import He2eelError


def convert(
    source: Annotated[
        Path,
        Argument(
            metavar="IN",
            help="JSONL, Label Studio, Prodigy, brat, BioC, PubTator, AIDA, NIF or .spacy.",
        ),
    ],
    out: Annotated[Path, Argument(metavar="OUT.spacy", help="The file to write.")],
    kb: Annotated[
        Path | None, Option(help="Map alt ids and report unknown ids by this KB.")
    ] = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    lang: LangOption = "en",
    partial: Annotated[
        bool, Option("--partial", help="Text outside the spans may hold unlabelled mentions.")
    ] = False,
    label: Annotated[str | None, Option(help="Give every mention this label.")] = None,
    dev: Annotated[
        Path | None, Option(help="Hold every fifth text out, and write it to this file.")
    ] = None,
    split: SplitOption = None,
) -> None:
    """Convert labelled text to spaCy's training format, and report what was changed or left out."""
    from spacy_he2eel.formats.corpora.corpus import hold_out, read_docs
    from spacy_he2eel.formats.corpora.doc_bin import write_doc_bin
    from spacy_he2eel.formats.corpora.findings import Findings
    from spacy_he2eel.formats.tables.kb_files import open_store
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.kb import DiskKB
    from spacy_he2eel.tokenizing import blank_pipeline

    refuse_to_overwrite([out, dev], [source, kb])
    if kb is None and (column or kb_option):
        raise He2eelError("--column and --kb-option say how to read the table that --kb names.")
    reading = Reading.of_flags(column, kb_option)
    nlp, findings = blank_pipeline(lang), Findings()
    knowledge_base = None if kb is None else DiskKB(nlp.vocab, store=open_store(kb, reading))
    docs = read_docs(
        source,
        nlp,
        kb=knowledge_base,
        open_table=lru_cache(open_store),
        partial=partial,
        label=label,
        split=split,
        findings=findings,
    )
    try:
        parts = [docs] if dev is None else hold_out(docs, source)
        for path, part in zip(filter(None, (out, dev)), parts, strict=True):
            kept = write_doc_bin(part, path)
            print(
                f"Wrote {path}: {kept.documents} documents, {kept.links} links, "
                f"{kept.nil} NIL mentions, {kept.unlinked} mentions without a kb_id"
            )
    except He2eelError:
        findings.warn(source)  # They may say why there was nothing to write.
        raise
    for line in findings.lines():
        print(line)
