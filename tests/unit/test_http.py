"""The HTTP client, against answers that an API server gives only now and then."""

import asyncio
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


async def get(pool):
    connection = await pool.request("GET", "/", [])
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
