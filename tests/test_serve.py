"""`he2eel serve`, through HTTP on a loopback port of its own."""

import json
import os
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import IncompleteRead
from urllib.parse import quote, urlencode

import mishaps
import pytest
import tiny

from spacy_he2eel.cli import serve as command
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.outputs.linked import linked_record, rounded
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.inference import high_level

fastapi = pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

from service import Client, app_of, serving, until  # noqa: E402

from spacy_he2eel.jobs.service import (  # noqa: E402
    backend,
    batching,
    connection,
    exchange,
    messages,
    reconciliation,
    server,
)
from spacy_he2eel.jobs.service.access import Access, parse_origin  # noqa: E402
from spacy_he2eel.jobs.service.overview import Served  # noqa: E402

MARKUP = "<script>alert(1)</script>"
ODD_ID = "a/../b?c=é&d"
LONG = " ".join(tiny.record(marked)["text"] for marked in tiny.sentences(8, seed=3))


@pytest.fixture(scope="module")
def pipeline(trained, device):
    nlp = tiny.load(trained, device=device)
    nlp.get_pipe("he2eel").kb.add(ODD_ID, name=MARKUP, description=MARKUP, types=[MARKUP])
    return nlp


@pytest.fixture(scope="module")
def ask(pipeline):
    with serving(app_of(pipeline)) as (client, _):
        yield client


@pytest.fixture
def held(ask, pipeline, monkeypatch):
    """A block in which the worker is busy. It gives the batches after that, and a thread pool."""
    batches, begun, go_on, pipe = [], threading.Event(), threading.Event(), pipeline.pipe

    def watched(docs):
        texts = [doc.text for doc in docs]
        if begun.is_set():
            batches.append(texts)
        begun.set()
        go_on.wait()
        if "bad" in texts:
            raise He2eelError("a bad text")
        return pipe(docs)

    @contextmanager
    def hold():
        monkeypatch.setattr(pipeline, "pipe", watched)
        with ThreadPoolExecutor(8) as pool:
            try:
                pool.submit(ask, "/link", {"text": "it rained"})
                assert begun.wait(60)
                yield batches, lambda *request: pool.submit(ask, *request)
            finally:
                go_on.set()

    return hold


@pytest.fixture
def encoded(monkeypatch):
    """The text of each window as it is encoded, and what lets the first go on."""
    texts, go_on, score_spans = [], threading.Event(), high_level.score_spans

    def watched(agent, views):
        texts.extend(view.state.text.chars for view in views)
        go_on.wait(60)
        return score_spans(agent, views)

    monkeypatch.setattr(high_level, "score_spans", watched)
    monkeypatch.setattr(batching, "_TURN_CHARS", 100)
    monkeypatch.setattr(batching, "_MAX_RUN_SECONDS", 0)
    monkeypatch.setattr(high_level, "BATCH_PIECES", {"cpu": 1, "cuda": 1})
    yield texts, go_on
    go_on.set()


def ids(candidates):
    return [candidate["id"] for candidate in candidates]


def test_links_are_those_of_the_pipeline(ask, pipeline):
    texts = ["🙂 We met Norvik Bank.", "", "Zorblat rose.", "\0"]
    expected = [linked_record({"text": doc.text}, doc, None) for doc in pipeline.pipe(texts)]
    assert ask("/link", {"texts": texts}).json == {"results": expected}
    assert ask("/link", {"texts": []}).json == {"results": []}
    one = messages.LinkedText.model_validate(ask("/link", {"text": texts[0], "explain": True}).json)
    assert [(s.start, s.kb_id) for s in one.spans] == [(9, "E1")]
    assert [(d.reason, d.candidates[0].id) for d in one.decisions] == [("best candidate", "E1")]


def test_matches_are_those_of_the_linker(ask, pipeline):
    names, contexts = ["Norvik Bank", "Zorblat", "Ada Lund"], [None, [1, None], {"job": "judge"}]
    for options in ({}, {"contexts": contexts}, {"allow_nil": False, "types": ["person"]}):
        found = messages.Matches.model_validate(ask("/match", {"names": names, **options}).json)
        expected = pipeline.get_pipe("he2eel").match(names, **options)
        assert [m.kb_id for m in found.results] == [m["kb_id"] for m in expected]
        scores = [m["score"] for m in expected]
        assert [m.score for m in found.results] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/link", b"", 400, "not JSON"),
        ("/link", b'{"text": "\xff"}', 400, "not UTF-8"),
        ("/link", b'{"text": "\\ud83d"}', 400, "surrogate"),
        ("/link", b'{"\\udc00": 1}', 400, "surrogate"),
        pytest.param("/link", b"[" * 100_000, 400, "nested", id="deep"),
        pytest.param("/link", b'{"text": %s}' % (b"9" * 5000), 400, "number", id="digits"),
        ("/link", b'["a"]', 422, "JSON object"),
        ("/link", {}, 422, "either"),
        ("/link", {"text": "a", "texts": []}, 422, "either"),
        ("/link", {"texts": ["a", 1]}, 422, "texts.1: Input should be a valid string"),
        ("/link", {"text": "a", "kb": "other.csv"}, 422, "kb: Extra"),
        ("/link", {"texts": [""] * 10_001}, 422, "at most 10000"),
        ("/link", {"text": "a" * 1_000_001}, 413, "1,000,000"),
        ("/match", {"names": ["a"], "contexts": [[float("nan")]]}, 400, "NaN"),
        ("/match", b'{"names": ["a"], "contexts": [[1e999]]}', 422, "finite"),
        ("/match", {"names": ["a"], "contexts": [[[]]]}, 422, "contexts.0: Input should be null"),
        ("/match", {"names": ["a"], "contexts": []}, 422, "1 names came with 0 contexts"),
        ("/match", {"names": ["a" * 1001]}, 422, "1,000"),
        ("/match", {"names": ["a"], "types": ["Person", "planet"]}, 422, "type 'planet'"),
        ("/reconcile", {"q0": {"query": "a"}}, 422, "must be a form"),
        ("/reconcile", b"queries=%7B", 400, "not JSON"),
        ("/reconcile", b'queries={"q":{"query":"a","limit":-1}}', 422, "q.limit"),
        ("/reconcile", b'queries={"q":{"properties":[{"v":{}}]}}', 422, "q.properties.0.v"),
        ("/reconcile?queries=%22%FF%22", None, 400, "not UTF-8"),
        ("/reconcile/suggest", None, 422, "prefix"),
    ],
)
def test_a_bad_request_is_told_the_cause(ask, path, body, status, cause):
    answer = ask(path, body)
    assert answer.status == status and cause in answer.json["detail"], answer


@pytest.mark.parametrize("path", ["/link", "/match", "/reconcile"])
def test_a_large_body_is_refused_with_or_without_a_length(ask, path, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_BODY_BYTES", 1000)
    assert ask(path, b" " * 1001).status == ask(path, iter([b" " * 600] * 2)).status == 413


def test_a_body_that_stalls_is_given_up(ask, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_BODY_SECONDS", 0.01)
    assert ask("/link", b"{", **{"Content-Length": "9"}).status == 408


def test_requests_that_wait_share_a_batch_and_a_bad_one_fails_alone(ask, held):
    texts = ["We met Norvik Bank.", "bad", "We met Café Lumo."]
    with held() as (batches, send):
        answers = [send("/link", {"text": text}) for text in texts]
        ask.await_queue(4)
        assert ask("/health").json == {"status": "ok"}
    first, bad, last = (answer.result() for answer in answers)
    assert sorted(batches[0]) == sorted(texts)
    assert (bad.status, bad.json) == (422, {"detail": "a bad text"})
    assert [answer.json["spans"][0]["kb_id"] for answer in (first, last)] == ["E1", "E3"]


def test_names_in_one_batch_keep_their_own_options(ask, held):
    requests = [{"names": ["Norvik Bank"], "types": [kind]} for kind in ("company", "person")]
    with held() as (_, send):
        answers = [send("/match", request) for request in requests]
        ask.await_queue(3)
    assert [answer.result().json["results"][0]["kb_id"] for answer in answers] == ["E1", "NIL"]


def test_a_long_request_takes_turns_with_others(ask, held, monkeypatch):
    monkeypatch.setattr(batching, "_TURN_ITEMS", 2)
    with held() as (batches, send):
        long = send("/link", {"texts": list("abcd")})
        ask.await_queue(2)
        send("/link", {"text": "z"})
        ask.await_queue(3)
    assert batches == [["a", "b"], ["z", "c"], ["d"]]
    assert [result["text"] for result in long.result().json["results"]] == list("abcd")


@pytest.mark.parametrize("max_strings", [10**6, 0])
def test_one_long_text_gives_way_to_shorter_ones(ask, pipeline, encoded, max_strings, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_VOCAB_STRINGS", max_strings)
    (order, go_on), answers = encoded, []
    texts = [f"{LONG} Wibbet{max_strings} rose.", LONG, LONG[:150], "We met Café Lumo."]
    with ThreadPoolExecutor(4) as pool:
        for text in texts:
            answers.append(pool.submit(ask, "/link", {"text": text}))
            ask.await_queue(len(answers))
            until(lambda: order)
        go_on.set()
    last_windows = {text: place for place, text in enumerate(order)}
    assert sorted(texts, key=last_windows.get) == [texts[3], texts[2], texts[0], texts[1]]
    expected = [linked_record({"text": text}, pipeline(text), None) for text in texts]
    assert [answer.result().json for answer in answers] == expected


def test_one_long_text_is_dropped_when_its_client_goes(ask, encoded):
    order, go_on = encoded
    with closing(ask.connect()) as leaving:
        leaving.request("POST", "/link", json.dumps({"text": LONG}).encode())
        until(lambda: order)
    ask.await_queue(0)
    go_on.set()
    assert ask("/link", {"text": "it rained"}).status == 200
    assert order == [LONG, "it rained"]


def test_a_long_rule_is_linked_as_by_the_command(ask, trained):
    text = f"{'=' * 300} We met Norvik Bank."
    line = tiny.he2eel("link", "--model", trained, stdin=text).stdout
    assert ask("/link", {"text": text}).json["spans"] == json.loads(line)["spans"] != []


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [b"POST /link HTTP/1.1\r\nHost: loc"],
        [b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n", b"GET /hea"],
        [b"POST /health HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n", b"{"],
    ],
    ids=["nothing", "half a head", "half a second head", "half a body that nothing reads"],
)
def test_a_connection_that_stalls_is_closed(ask, parts, monkeypatch):
    monkeypatch.setattr(connection, "MAX_STALL_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", ask.port), timeout=4) as stalled:
        received = b""
        for part in parts:
            stalled.sendall(part)
            while part.endswith(b"\r\n") and not received.endswith(b"}"):
                received += stalled.recv(1000) or b"}"
        with suppress(ConnectionResetError):
            assert stalled.recv(1000) == b""


def test_a_connection_that_waits_for_its_answer_stays(ask, held, monkeypatch):
    monkeypatch.setattr(connection, "MAX_STALL_SECONDS", 0.2)
    with held() as (_, send):
        answer = send("/link", {"text": "We met Norvik Bank."})
        ask.await_queue(2)
        with socket.create_connection(("127.0.0.1", ask.port), timeout=4) as later:
            assert later.recv(1) == b""
    assert answer.result().status == 200


def test_a_connection_whose_answer_is_not_read_is_closed(monkeypatch):
    monkeypatch.setattr(connection, "MAX_STALL_SECONDS", 0.1)
    app = fastapi.FastAPI()
    app.get("/")(lambda: fastapi.Response(bytes(30_000_000)))
    with serving(app) as (ask, running), closing(ask.connect()) as http:
        http.request("GET", "/")
        answer = http.getresponse()
        until(lambda: not running.server_state.connections)
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            answer.read()


def test_stopping_refuses_a_text_that_outlasts_the_grace(pipeline, encoded, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.01)
    order, go_on = encoded
    go_on.set()
    with ThreadPoolExecutor(1) as pool, serving(app_of(pipeline)) as (ask, running):
        order.clear()
        go_on.clear()
        answer = pool.submit(ask, "/link", {"text": LONG})
        until(lambda: order)
        running.should_exit = True
        refusal = answer.result()
        go_on.set()
    assert refusal.status == 503 and "stopping" in refusal.json["detail"]
    assert order == [LONG]


def test_a_full_queue_refuses_and_a_client_that_goes_gives_up_its_place(ask, held, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUED_REQUESTS", 2)
    with held() as (batches, send):
        with closing(ask.connect()) as leaving:
            leaving.request("POST", "/link", b'{"text": "gone"}')
            ask.await_queue(2)
            refused = ask("/link", {"text": "refused"})
        ask.await_queue(1)
        staying = send("/link", {"text": "here"})
        ask.await_queue(2)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert staying.result().status == 200 and batches == [["here"]]


@pytest.mark.parametrize("limit", ["_MAX_VOCAB_STRINGS", "_MAX_CHARS_INTO_VOCAB"])
def test_new_words_stop_filling_the_vocab(ask, pipeline, limit, monkeypatch):
    monkeypatch.setattr(backend, limit, 0)
    assert ask("/link", {"text": "Norvik Bank rose. quuxly"}).json["spans"][0]["kb_id"] == "E1"
    assert ask("/match", {"names": ["quuxly"]}).status == 200
    assert "quuxly" not in pipeline.vocab.strings


def test_reconciliation(ask, monkeypatch):
    results = ask.reconcile(
        sure={"query": "Norvik Bank", "type": "company", "type_strict": "should"},
        either={"query": "Ada Lund", "type": ["Person", "planet"]},
        one={"query": "Ada Lund", "limit": 1},
        both={"query": "Ada Lund", "type": ["person", "company"], "type_strict": "all"},
        unknown={"query": "Ada Lund", "type": "planet"},
        long={"query": "a" * 1001},
        nameless={"properties": [{"pid": "job", "v": "judge"}]},
    )
    best = results["sure"][0]
    assert (best["id"], best["name"], best["description"]) == ("E1", "Norvik Bank", "bank")
    assert best["type"] == [{"id": "company", "name": "company"}]
    assert sorted(ids(results["either"])) == ["E4", "E5"] and len(results["one"]) == 1
    assert not any(results[key] for key in ("both", "unknown", "long", "nameless"))
    for sure, n_matches in ((0, 1), (1.1, 0)):
        monkeypatch.setattr(reconciliation, "_SURE", sure)
        answer = ask("/reconcile?" + urlencode({"queries": '{"é": {"query": "Café Lumo"}}'}))
        assert [c["id"] for c in answer.json["é"]["result"] if c["match"]] == ["E3"] * n_matches


def test_properties_are_the_context(ask, pipeline, monkeypatch):
    linker, calls = pipeline.get_pipe("he2eel"), []
    match = linker.match
    monkeypatch.setattr(linker, "match", lambda *a, **k: calls.append(k) or match(*a, **k))
    properties = [{"pid": "a", "v": 7}, {"pid": "b", "v": ["x", {"id": "Q1", "name": "judge"}]}]
    assert ask.reconcile(q={"query": "Ada Lund", "properties": properties})["q"]
    assert calls[0]["contexts"] == [[7, "x", "judge"]]


def test_the_manifests_addresses_answer(ask, monkeypatch):
    manifest, base = ask("/reconcile").json, f"http://127.0.0.1:{ask.port}"
    assert manifest["versions"] == ["0.2"] and "person" in ids(manifest["defaultTypes"])
    suggest = "".join(manifest["suggest"]["entity"].values()).removeprefix(base)
    assert ids(ask(f"{suggest}?prefix=E3").json["result"])[0] == "E3"
    assert ids(ask(f"{suggest}?prefix=Norvik+Bank").json["result"])[0] == "E1"
    preview = manifest["preview"]["url"].removeprefix(base)
    assert "tanker" in ask(preview.replace("{{id}}", "E2")).text
    views = {"https://example.org/{id}": "https://example.org/{{id}}", "{id}": base + preview}
    for template, view in views.items():
        monkeypatch.setattr(ask.app.state.backend, "url_template", template)
        assert ask("/reconcile").json["view"] == {"url": view}


def test_suggestions_complete_a_prefix(ask):
    suggest, base = ask("/reconcile").json["suggest"], f"http://127.0.0.1:{ask.port}"

    def suggested(kind, prefix):
        path = "".join(suggest[kind].values()).removeprefix(base)
        return ids(ask(f"{path}?{urlencode({'prefix': prefix})}").json["result"])

    assert suggested("entity", "cafe l")[0] == "E3" and "E2" in suggested("entity", "Norvik Sh")
    assert suggested("type", "PER") == ["person"] and suggested("type", "zz") == []
    assert suggested("property", "town") == ["town"]


def test_each_table_has_its_own_identifier_space(ask, trained):
    def space_of(nlp):
        with serving(app_of(nlp)) as (client, _):
            return client("/reconcile").json["identifierSpace"]

    manifest, other = ask("/reconcile").json, tiny.load(trained)
    assert manifest["batchSize"] > 1 and manifest["identifierSpace"] != (before := space_of(other))
    other.get_pipe("he2eel").kb.add("E1", never="Norvik")
    assert space_of(other) == before
    other.get_pipe("he2eel").kb.url_template = "https://example.org/firms/{id}"
    assert space_of(other) == "https://example.org/firms/"


def test_an_entitys_page_is_found_however_its_id_was_encoded(ask):
    for query in (urlencode({"id": ODD_ID}), "id=" + quote(ODD_ID, safe="/?=&")):
        assert (page := ask(f"/entity?{query}")).status == 200 and "&lt;script&gt;" in page.text
    assert "Aliases" in ask("/entity?id=E1").text and ask("/entity?id=%ED%A0%80").status == 404
    missing = ask("/entity?" + urlencode({"id": MARKUP}))
    assert missing.status == 404 and 'href="./"' in missing.text and MARKUP not in missing.text


def test_why_is_that_of_the_linker(ask, pipeline):
    text = "🎉 The judge Ada Lund ruled."
    own = pipeline.get_pipe("he2eel").why(pipeline(text)[3:5], "E4")
    for place in ({"mention": "Ada Lund"}, {"start": 12, "end": 20}):
        answer = ask("/why", {"text": text, "kb_id": "E4", **place}).json
        assert answer == rounded(own) == messages.Why(**answer).model_dump()
    bad = [{}, {"mention": "Bo"}, {"start": 1}, {"start": 0, "end": 99}, {"start": 5, "end": 2}]
    for place in (*bad, {"mention": "Ada", "kb_id": "E99"}):
        assert ask("/why", {"text": text, **place}).status == 422


def test_the_front_page_names_a_folder_only_to_this_machine(pipeline, table):
    options = pipeline, pipeline.get_pipe("he2eel"), "starter", table, Reading(("id=a b",))
    local, public = (Served.of(*options, with_paths=flag) for flag in (True, False))
    assert f"--kb {table} --column 'id=a b'" in local.command
    assert str(table.parent) not in repr(public) and public.table == "entities.csv"


def test_pages_hold_the_kb_as_text_and_need_no_other_host(ask):
    pages = [ask(path) for path in ("/", "/docs", "/entity?" + urlencode({"id": ODD_ID}))]
    for page in pages:
        assert page.status == 200 and "://" not in "".join(
            re.findall('(?:src|href)="[^"]*', page.text)
        )
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert MARKUP not in pages[2].text and "&lt;script&gt;" in pages[2].text
    paths = ask("/openapi.json").json["paths"]
    assert set(paths) == {"/link", "/why", "/match", "/health", "/reconcile"} | {
        f"/reconcile/suggest{kind}" for kind in ("", "/type", "/property")
    }
    assert "POST /match" in pages[1].text and "allow_nil" in pages[1].text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:3333"}, 200),
        ({"Origin": "http://[::1]:3333", "Host": "localhost:8000"}, 200),
        ({"Origin": "https://example.org", "Host": "example.org"}, 200),
        ({"Origin": "http://example.org"}, 403),
        ({"Origin": "http://localhost.example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1.example.com"}, 403),
    ],
)
def test_only_pages_of_this_machine_and_of_named_sites_may_read(ask, headers, status):
    answer = ask("/reconcile", **headers)
    allowed = headers["Origin"] if status == 200 else None
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (status, allowed)


def test_beyond_loopback_any_host_is_ours_but_not_any_origin():
    public = Access(frozenset(), "0.0.0.0", "0.0.0.0")
    assert public.refusal("example.com", "http://example.com") is None
    assert public.refusal("example.com", "http://example.org")
    assert public._replace(origins={"*"}).refusal("example.com", "http://example.org") is None
    assert parse_origin("HTTPS://Example.org:443/") == "https://example.org"


def test_what_prevents_a_start_is_said_before_the_model_loads(monkeypatch):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(He2eelError, match="--port"),
    ):
        command.serve("no model", port=taken.getsockname()[1])
    with pytest.raises(He2eelError, match="--allow-origin"):
        command.serve("no model", allow_origin=["example.org"])
    monkeypatch.setattr(command, "find_spec", lambda _: None)
    with pytest.raises(He2eelError, match=r"\[serve\]"):
        command.serve("no model")


def test_sigterm_lets_a_request_finish(trained, device, tmp_path):
    if device != "cpu":
        pytest.skip("a forked process cannot use the GPU")
    port_file, go_on = tmp_path / "port", tmp_path / "go on"

    def serve():
        run, link = server.run, backend.Backend.link

        def slowly(self, texts):
            os.kill(os.getpid(), signal.SIGTERM)
            until(go_on.exists)
            return link(self, texts)

        def announce(app, listener):
            backend.Backend.link = slowly
            (tmp_path / "new").write_text(str(listener.getsockname()[1]))
            (tmp_path / "new").rename(port_file)
            run(app, listener)

        server.run = announce
        command.serve(str(trained), port=0)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.port)) == 0

    child = mishaps.start(serve)
    try:
        until(port_file.exists)
        client = Client(int(port_file.read_text()))
        until(is_listening)
        with closing(client.connect()) as http:
            http.request("POST", "/link", b'{"text": "We met Norvik Bank."}')
            until(lambda: not is_listening())
            go_on.touch()
            assert json.load(http.getresponse())["spans"][0]["kb_id"] == "E1"
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = mishaps.outcome(child)
    assert status == mishaps.DONE
