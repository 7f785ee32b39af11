"""he2eel serve"""

from contextlib import closing
from importlib.util import find_spec
from typing import Annotated

import typer

from spacy_he2eel.cli.options import (
    ColumnOption,
    GpuOption,
    KbOption,
    ModelOption,
    ReadingOption,
    StarterLangOption,
    UrlOption,
)
from spacy_he2eel.errors import He2eelError


def serve(
    model: ModelOption = "starter",
    lang: StarterLangOption = None,
    kb: KbOption = None,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    url_template: UrlOption = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Whoever can reach it can read the KB.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ORIGIN",
            help="A site whose pages may call the service, such as https://example.org, or * for "
            "any. Pages on this machine always may. May be repeated.",
        ),
    ] = None,
    gpu_id: GpuOption = -1,
) -> None:
    """Serve a page to review links in, an HTTP API, and reconciliation for OpenRefine."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise He2eelError("he2eel serve needs FastAPI and Uvicorn: install spacy-he2eel[serve].")

    from spacy_he2eel.jobs.service import server
    from spacy_he2eel.jobs.service.access import Access, parse_origin
    from spacy_he2eel.kb.urls import check_template

    if url_template is not None:
        check_template(url_template)
    origins = frozenset(map(parse_origin, allow_origin or ()))
    # Taken before the model loads, so that a port in use is reported at once.
    with closing(server.bind(host, port)) as listener:
        from spacy_he2eel.formats.tables.reading import Reading
        from spacy_he2eel.jobs.service.app import create_app
        from spacy_he2eel.jobs.service.backend import Backend
        from spacy_he2eel.jobs.service.overview import Served
        from spacy_he2eel.pipeline.loading import load_pipeline

        reading = Reading.of_flags(column, kb_option)
        nlp, linker = load_pipeline(
            model, kb=kb, inference=None, gpu_id=gpu_id, reading=reading, lang=lang
        )
        access = Access(origins, host, listener.getsockname()[0])
        served = Served.of(nlp, linker, model, kb, reading, with_paths=access.is_local)
        server.run(create_app(Backend(nlp, linker, url_template), access, served), listener)
