"""The HTTP client, against answers that an API server gives only now and then."""

import asyncio
import contextlib
import itertools
import math
import ssl

import pytest
from yarl import URL

from towline.kube.http import Pool, Route

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nok"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n"


def talk(answers, client):
    """`answers` has a list for each connection, which is closed after its last."""

    async def serve(reader, writer):
        for answer in answers.pop(0):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            pool = Pool(Route(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, None))
            try:
                return await client(pool)
            finally:
                pool.close()
                await asyncio.sleep(0)

    return asyncio.run(main())


async def get(pool, seconds=math.inf):
    connection = await pool.request("GET", "/", [], seconds=seconds)
    try:
        return await connection.read()
    finally:
        pool.release(connection)


def test_a_body_that_was_left_unread_is_no_part_of_the_next():
    async def client(pool):
        pool.release(await pool.request("GET", "/", []))
        return await get(pool)

    assert talk([[CHUNKED + b"0\r\n\r\n", WHOLE]], client) == b"ok"


def test_a_get_is_sent_again_if_the_server_closes_an_idle_connection():
    async def client(pool):
        return [await get(pool), await get(pool)]

    assert talk([[WHOLE, b""], [WHOLE]], client) == [b"ok", b"ok"]


@pytest.mark.parametrize("answer", [WHOLE[:-1], CHUNKED, b"", b"SSH-2.0\r\n"])
def test_an_answer_that_is_cut_short_or_is_not_http_is_an_error(answer):
    with pytest.raises(OSError):
        talk([[answer]], get)


@pytest.mark.parametrize("answer", [OK + b"\r\nok", b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE])
def test_a_body_may_end_with_the_connection_or_follow_an_interim_answer(answer):
    assert talk([[answer]], get) == b"ok"


def stalling(client, *answers):
    """The server gives those answers on its first connection, and then says nothing."""
    requests = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            for answer in itertools.chain(() if requests else answers, itertools.repeat(b"")):
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(answer)

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            pool = Pool(Route(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, None))
            with contextlib.closing(pool), pytest.raises(TimeoutError):
                await client(pool)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(main())
    return len(requests)


@pytest.mark.parametrize("answer", [b"", WHOLE[:-1], CHUNKED])
def test_an_answer_that_stalls_times_out(answer):
    async def client(pool):
        await get(pool, 0.2)

    assert stalling(client, answer) == 1


def test_a_reused_connection_keeps_to_the_earlier_deadline_and_is_not_tried_again():
    async def client(pool):
        assert await get(pool, 3600) == b"ok"
        await get(pool, 0.2)

    assert stalling(client, WHOLE) == 2


def test_an_earlier_requests_deadline_does_not_cut_a_later_one_short():
    waited = []

    async def client(pool):
        loop = asyncio.get_running_loop()
        assert await get(pool, 1) == b"ok"
        began = loop.time()
        try:
            await get(pool, 1.5)
        finally:
            waited.append(loop.time() - began)

    stalling(client, WHOLE)
    assert waited[0] > 1.4
