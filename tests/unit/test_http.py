"""The client, against answers that an API server, or what stands before it, gives now and then."""

import asyncio
import contextlib
import gzip
import json

import pytest

from towline.kube import transport as transports
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.kube.transport import JSON, Transport

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nok"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n"
MAPS = APIResource("v1", "ConfigMap", "configmaps", True)
PATH = MAPS.path("shop", "a")


def answer(status, body=b"", *headers):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


@pytest.fixture
def talk(tmp_path):
    def talk(answers, client):
        """Each request gets the next answer. None hangs up, and after the last there is silence."""
        talk.requests = []

        async def serve(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
                    talk.requests.append(head + await reader.readexactly(int(length or 0)))
                    writer.write((answers.pop(0) or b"") if answers else b"")
                    if answers and answers[0] is None:
                        return answers.pop(0)

        async def main():
            async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
                cluster = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
                config = {
                    "current-context": "a",
                    "contexts": [{"name": "a", "context": {"cluster": "a"}}],
                    "clusters": [{"name": "a", "cluster": cluster}],
                }
                (tmp_path / "config").write_text(json.dumps(config))
                try:
                    async with Transport(str(tmp_path / "config"), "tests") as transport:
                        return await client(transport)
                finally:
                    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

        return asyncio.run(main())

    return talk


async def get(transport, path=PATH):
    return await transport.request("", "get", "GET", path)


def refusal(talk, *answers, client=get):
    with pytest.raises(ApiError) as refused:
        talk(list(answers), client)
    return refused.value


def test_a_body_that_was_left_unread_is_no_part_of_the_next(talk):
    async def client(transport):
        async with contextlib.aclosing(transport.lines("", "/", JSON, 9)) as batches:
            await anext(batches)
        return await get(transport)

    assert talk([CHUNKED + b"0\r\n\r\n", WHOLE], client) == b"ok"


def test_a_get_is_sent_again_if_the_server_closes_an_idle_connection(talk):
    async def client(transport):
        return [await get(transport), await get(transport)]

    assert talk([WHOLE, b"", None, WHOLE], client) == [b"ok", b"ok"]


def test_a_read_after_a_write_carries_nothing_of_it(talk):
    async def client(transport):
        await transport.request("", "delete", "DELETE", PATH, b"{}")
        await get(transport)

    talk([WHOLE, WHOLE], client)
    assert talk.requests[1].startswith(b"GET ") and b"Content-Length" not in talk.requests[1]


@pytest.mark.parametrize("said", [WHOLE[:-1], CHUNKED, b"", b"SSH-2.0\r\n"])
def test_an_answer_that_is_cut_short_or_is_not_http_is_an_error(talk, said):
    assert refusal(talk, said, None).unreachable


@pytest.mark.parametrize(
    "said",
    [
        OK + b"\r\nok",
        b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE,
        answer(200, gzip.compress(b"ok"), "Content-Encoding: gzip"),
    ],
    ids=["ends with the connection", "follows an interim answer", "is compressed"],
)
def test_a_body_is_read_however_it_comes(talk, said):
    assert talk([said, None], get) == b"ok"


@pytest.mark.parametrize("said", [b"", WHOLE[:-1], CHUNKED])
def test_an_answer_that_stalls_times_out_and_is_not_tried_again(talk, monkeypatch, said):
    async def client(transport):
        await get(transport)
        monkeypatch.setattr(transports, "_REQUEST_SECONDS", 0.2)
        await get(transport)

    assert refusal(talk, WHOLE, said, client=client).reason == "Timeout"
    assert len(talk.requests) == 2


@pytest.mark.parametrize(("said", "batches"), [(b"", []), (CHUNKED, [[], [b"first"]])])
def test_a_watch_that_goes_silent_times_out(talk, said, batches):
    got = []

    async def client(transport):
        async for batch in transport.lines("", "/", JSON, 0.5):
            got.append(batch)

    assert refusal(talk, said, client=client).reason == "Timeout" and got == batches


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_write_that_is_redirected_stays_the_same_write(talk, status):
    async def client(transport):
        return await transport.request("", "delete", "DELETE", PATH, b'{"uid":1}')

    assert talk([answer(status, b"", "Location: /moved"), WHOLE], client) == b"ok"
    assert talk.requests[1].startswith(b"DELETE /moved ")
    assert talk.requests[1].endswith(b'{"uid":1}')


def test_a_sign_in_page_is_no_success(talk):
    page = answer(200, b"\n<!DOCTYPE html>Sign in")
    assert refusal(talk, answer(302, b"", "Location: /login"), page).passing


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"upstream connect error\r\n\x1b\xff", "upstream connect error \ufffd"),
        (b"<html><h1>No healthy\n upstream</h1></html>", "No healthy upstream"),
        (b'{"error": "no backend"}', '{"error": "no backend"}'),
        (b"x" * 100_000, "x" * 300),
    ],
    ids=["text", "html", "json", "long"],
)
def test_an_error_that_is_no_status_is_quoted(talk, body, says):
    assert str(refusal(talk, answer(503, body))) == f"the API server answered 503: {says}"


def test_a_warning_is_logged_once(talk, caplog):
    async def client(transport):
        await get(transport)
        await get(transport)

    warned = answer(200, b"{}", r'Warning: 299 - "\"a\" is old"', 'warning: 299 - "b is too"')
    talk([warned, warned], client)
    assert caplog.messages == [f"the API server warns: {w}" for w in ('"a" is old', "b is too")]


@pytest.mark.parametrize(
    ("body", "absent"),
    [
        ({"reason": "NotFound", "details": {"name": "a"}}, True),
        ({"reason": "NotFound", "details": {"name": "shop", "kind": "namespaces"}}, True),
        ({"reason": "NotFound", "details": {"name": "c-7", "kind": "clusters"}}, False),
        ({"reason": "NotFound", "details": {}}, False),
        (b"404 page not found", False),
        (b"", False),
    ],
)
def test_only_a_status_that_names_the_object_says_that_it_is_absent(talk, body, absent):
    error = refusal(talk, answer(404, body))
    assert (error.status == 404, error.passing) == (absent, not absent)


@pytest.mark.parametrize("name", ["..", ".", "a/../.."])
def test_a_name_cannot_lead_to_another_object(talk, name):
    async def client(transport):
        await Client(transport).delete(MAPS, "shop", name)

    assert refusal(talk, client=client).status == 400 and talk.requests == []


def test_a_retry_after_pauses_only_its_kind_and_keeps_the_servers_words(talk):
    async def client(transport):
        for path in (PATH, MAPS.path(), MAPS.path("other", "b")):
            with pytest.raises(ApiError, match="storage is initializing"):
                await get(transport, path)
        return await get(transport, "/api/v1/namespaces/shop/secrets/a")

    busy = answer(429, {"message": "storage is initializing"}, "Retry-After: 30")
    assert talk([busy, WHOLE], client) == b"ok" and len(talk.requests) == 2


def test_under_a_backlog_every_answer_still_comes_whole(talk):
    bodies = [bytes([65 + index]) * 10**index for index in range(7)]

    async def client(transport):
        transport.batch_answers(age=60)
        return [await get(transport) for _ in bodies]

    assert talk([answer(200, body) for body in bodies], client) == bodies


def test_under_a_backlog_a_watch_loses_no_event_and_requests_go_on_beside_it(talk):
    events = [b"%d" % number * 5000 for number in range(100)]
    chunks = b"".join(b"%x\r\n%s\n\r\n" % (len(each) + 1, each) for each in events)
    watch = OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"

    async def client(transport):
        transport.batch_events(age=60)
        batches = transport.lines("", "/", JSON, 9)
        await anext(batches)
        return await get(transport), [line async for lines in batches for line in lines]

    assert talk([watch, WHOLE], client) == (b"ok", events)


def test_a_request_that_is_cancelled_leaves_the_next_one_alone(talk):
    async def client(transport):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await get(transport)
        return await get(transport)

    assert talk([OK, WHOLE], client) == b"ok"
