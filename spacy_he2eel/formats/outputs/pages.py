"""HTML templates, in which every value stays text."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

SURE = 0.8  # A link that scores less is marked as one to look at.


def templates_of(package: str) -> Environment:
    """A Jinja environment over the `templates` folder of `package`, which escapes every value.

    The templates of this package, such as the style sheet, can be included from any.
    """
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
