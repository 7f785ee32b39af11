"""The service on a loopback port of its own, and a client for it."""

import json
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode

from spacy_he2eel.jobs.service import backend, server
from spacy_he2eel.jobs.service.access import Access
from spacy_he2eel.jobs.service.app import create_app


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client(NamedTuple):
    port: int
    app: object = None

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def __call__(self, path, body=None, **headers):
        with closing(self.connect()) as http:
            body = json.dumps(body).encode() if isinstance(body, dict) else body
            http.request("GET" if body is None else "POST", path, body, headers)
            response = http.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def reconcile(self, **queries):
        answer = self("/reconcile", urlencode({"queries": json.dumps(queries)}).encode())
        return {key: value["result"] for key, value in answer.json.items()}

    def await_queue(self, length):
        until(lambda: len(self.app.state.batcher) == length)


def until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def app_of(pipeline, served=None):
    ready = backend.Backend(pipeline, pipeline.get_pipe("he2eel"))
    return create_app(
        ready, Access(frozenset({"https://example.org"}), "127.0.0.1", "127.0.0.1"), served
    )


@contextmanager
def serving(app):
    running = server.server_of(app)
    with closing(server.bind("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            until(lambda: running.started)
            yield Client(listener.getsockname()[1], app), running
        finally:
            running.should_exit = True
            thread.join()
