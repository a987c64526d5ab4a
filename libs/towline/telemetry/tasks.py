"""Background tasks that may not die unnoticed.

A service that lost one would look healthy and do nothing. So its death is reported to the event
loop, and a service's host then exits, to be started again.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any

FATAL = "towline_fatal"
"""The key that marks such a report, in the context that the loop's exception handler gets."""


def supervised(
    job: Coroutine[Any, Any, None], name: str, context: contextvars.Context | None = None
) -> asyncio.Task[None]:
    task = asyncio.create_task(job, name=name, context=context)
    task.add_done_callback(_report)
    return task


def _report(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()) is not None:
        message = f"{task.get_name()} has died; this is a fault in Towline"
        task.get_loop().call_exception_handler(
            {"message": message, "exception": error, FATAL: True}
        )
