"""Looking at NATS from outside."""

import asyncio

import nats


def on_bus(url, action, **options):
    """Run `await action(client)` on a connection of its own."""

    async def run():
        client = await nats.connect(url.split(","), allow_reconnect=False, **options)
        try:
            return await action(client)
        finally:
            await client.close()

    return asyncio.run(run())


def consumers(url, stream):
    found = on_bus(url, lambda client: client.jetstream().consumers_info(stream))
    return {each.name: each.config.filter_subject for each in found}
