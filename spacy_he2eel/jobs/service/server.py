"""The port, and the process's life from the first request to SIGTERM."""

import gc
import os
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.jobs.service.connection import Connection

# Docker kills a process ten seconds after SIGTERM.
GRACE_SECONDS = 5


def bind(host: str, port: int) -> socket.socket:
    """A socket bound to the address, which refuses connections until `run`.

    Raises:
        He2eelError: The address cannot be used.
    """
    listener = None
    try:
        # With the protocol named, asyncio turns off Nagle's delay on each connection.
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # For a quick restart. On Windows it would share a port in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener is not None:
            listener.close()
        raise _cannot_listen(host, port, error) from error
    return listener


def server_of(app: ASGIApp) -> uvicorn.Server:
    """A server for `app`, not yet started, that times idle clients out and logs no requests."""
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        log_level="warning",
        access_log=False,  # A query string holds the user's names.
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` on the socket that `bind` gave.

    Returns after SIGTERM or Ctrl-C, once the requests under way are answered or refused.
    """
    host, port = listener.getsockname()[:2]
    try:
        listener.listen()
    except OSError as error:  # Another process took the port while the model loaded.
        raise _cannot_listen(host, port, error) from error
    server = server_of(app)

    def stop(*_: object) -> None:
        server.should_exit = True

    # Uvicorn raises the signal again at the end, and its default would skip the exit handlers.
    signal.signal(signal.SIGTERM, stop)
    gc.freeze()  # Or collections would walk the model and the libraries between batches.
    address = f"[{host}]" if ":" in host else host
    print(f"Serving on http://{address}:{port}", file=sys.stderr, flush=True)
    server.run([listener])


def _cannot_listen(host: str, port: int, error: Exception) -> He2eelError:
    cause = getattr(error, "strerror", None) or error
    return He2eelError(f"Cannot listen on {host}, port {port}: {cause}. Change --host or --port.")
