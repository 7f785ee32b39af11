"""he2eel kb"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(help="Build knowledge bases.", no_args_is_help=True)


@app.command()
def build(
    out: Annotated[Path, Argument(help="The KB folder to write.")],
    entities: Annotated[
        Path, Option(help="Table of id and name; optional aliases, description, types, alt_ids.")
    ],
    aliases: Annotated[
        list[Path] | None, Option(help="Table of alias and id; optional count. May be repeated.")
    ] = None,
    corpus: Annotated[
        list[Path] | None,
        Option(help="Training text whose mentions become aliases. May be repeated."),
    ] = None,
) -> None:
    """Build a KB folder from tables and labelled text."""
    from spacy_he2eel.formats.kb_files import build_kb

    store = build_kb(out, entities=entities, aliases=aliases or (), corpora=corpus or ())
    print(f"Wrote {out}: {len(store)} entities")
