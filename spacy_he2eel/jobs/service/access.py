"""Which web pages may read the service. A browser lets any page send to a loopback port."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from spacy_he2eel.errors import He2eelError

_ANY = "*"
_ORIGIN = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", re.ASCII)
_DEFAULT_PORT = re.compile(r"(?:(http://.*):80|(https://.*):443)")


def parse_origin(value: str) -> str:
    """A value of --allow-origin as a browser writes it: in lower case, with no default port.

    Raises:
        He2eelError: It is neither * nor a site with no path.
    """
    origin = value.lower().removesuffix("/")
    if origin != _ANY and not _ORIGIN.fullmatch(origin):
        raise He2eelError(
            f"--allow-origin takes * or a site with no path, such as https://example.org, "
            f"unlike {value!r}."
        )
    usual = _DEFAULT_PORT.fullmatch(origin)
    return usual[1] or usual[2] if usual else origin


class Access(NamedTuple):
    """`host` is what the user asked to listen on, and `address` what that resolved to."""

    origins: frozenset[str]
    host: str
    address: str

    @property
    def is_local(self) -> bool:
        """Whether only this machine's own pages and programs can reach the service."""
        return _is_loopback(self.address) and not self.origins

    def refusal(self, host: str, origin: str | None) -> str | None:
        """Why a request with these Host and Origin headers is refused, or None if it is allowed."""
        if _ANY in self.origins:
            return None
        # A site that points its own name at 127.0.0.1 would pass for one of our pages.
        if _is_loopback(self.address) and not self._is_ours(_hostname(f"//{host}")):
            return f"The Host {host!r} is not this machine. Name its site with --allow-origin."
        if origin is None or origin in (*self.origins, f"http://{host}", f"https://{host}"):
            return None
        if _ORIGIN.fullmatch(origin) and _is_loopback(_hostname(origin)):
            return None
        return f"Pages from {origin!r} may not call this service without --allow-origin."

    def _is_ours(self, name: str) -> bool:
        return _is_loopback(name) or name in (self.host.lower(), *map(_hostname, self.origins))


class Guard:
    """Middleware that refuses the others, and gives CORS headers to whoever is let in."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._access = access
        self._app = CORSMiddleware(
            app,
            allow_origin_regex=".*",
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # A browser always sends a Host. A load balancer's HTTP/1.0 probe may not.
            host = headers.get("host", "localhost")
            if refusal := self._access.refusal(host, headers.get("origin")):
                app = JSONResponse({"detail": refusal}, 403)
        await app(scope, receive, send)


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
