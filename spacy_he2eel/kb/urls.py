"""From an id to the address of its entity's page."""

from urllib.parse import quote

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError

_ID = "{id}"
# Any other scheme could run code when its link is clicked.
_SCHEMES = ("http://", "https://")


def check_template(template: str) -> None:
    """Raise He2eelError unless it is an http or https address with {id}, or {id} alone."""
    if not isinstance(template, str) or not (
        template == _ID or (_ID in template and template.lower().startswith(_SCHEMES))
    ):
        raise He2eelError(
            "A URL template starts with https:// or http:// and holds {id}, or is {id} alone "
            f"where the ids are addresses. {template!r} is neither."
        )


def entity_url(template: str | None, id: str) -> str | None:
    """The address of an entity's page, or None for NIL, no id or no template.

    An address that is not http or https gives None too.
    """
    if template is None or id in (NIL, ""):
        return None
    url = id if template == _ID else template.replace(_ID, quote(id, safe=":/"))
    return url if url.lower().startswith(_SCHEMES) else None
