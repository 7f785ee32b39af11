"""he2eel baseline"""

import json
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
from spacy_he2eel.files import replace_text


def baseline(
    kb: Annotated[Path, Argument(help="A KB folder or an entity table.")],
    data: Annotated[Path, Argument(help="Labelled text to score.")],
    dev: Annotated[Path, Option(help="Labelled text to choose the settings on.")],
    output: Annotated[Path | None, Option(help="Also write the JSON here.")] = None,
    lang: LangOption = "en",
    split: SplitOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
) -> None:
    """Score a tuned dictionary look-up: the figure that a trained linker has to beat."""
    from spacy_he2eel.evaluation.dictionary import run_baseline
    from spacy_he2eel.formats.corpora.corpus import read_docs
    from spacy_he2eel.formats.tables.kb_files import open_store
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.kb import DiskKB
    from spacy_he2eel.tokenizing import blank_pipeline

    refuse_to_overwrite([output], [kb, data, dev])
    nlp = blank_pipeline(lang)
    store = open_store(kb, Reading.of_flags(column, kb_option))
    knowledge_base = DiskKB(nlp.vocab, store=store)
    dev_docs = list(read_docs(dev, nlp, kb=knowledge_base, split="dev"))
    data_docs = list(read_docs(data, nlp, kb=knowledge_base, split=split))
    metrics = run_baseline(knowledge_base.store, nlp, dev=dev_docs, data=data_docs)
    print(report := json.dumps(metrics, indent=2))
    if output:
        replace_text(output, report + "\n")
