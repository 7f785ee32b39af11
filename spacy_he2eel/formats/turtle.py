"""Turtle, for ontologies and for NIF."""

from pathlib import Path

from rdflib import Graph
from rdflib.plugins.parsers.notation3 import BadSyntax

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import place

# For relative IRIs. The file's own address would make its ids depend on where it lies.
BASE = "http://he2eel.invalid/"


def parse_turtle(text: str, path: Path, graph: Graph, base: str = BASE) -> Graph:
    """Add the triples of `text` to `graph`, and return it. Relative IRIs resolve by `base`.

    Raises:
        He2eelError: The text is not Turtle. The message names `path`.
    """
    try:
        return graph.parse(data=text, format="turtle", publicID=base)
    except RecursionError:
        raise He2eelError(f"{path}: the Turtle is nested past what the parser can hold") from None
    except BadSyntax as error:
        raise He2eelError(f"{place(path, error.lines + 1)}: not Turtle ({error._why})") from error
    except Exception as error:  # The parser raises all kinds, Exception itself among them.
        raise He2eelError(f"{path} is cut short, or is not Turtle") from error
