"""Log lines: JSON for a collector, text for a terminal. Secrets are masked in both."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from opentelemetry import trace

from towline.telemetry import scope

Style = Literal["json", "text"]

_UNCAUGHT = logging.getLogger("towline.uncaught")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
"""What moves a terminal's cursor, breaks its line or changes the direction of its text."""


def printable(text: str) -> str:
    """Text from a cluster can't drive the terminal that shows it."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def configure(level: str = "info", style: Style | None = None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style or ("text" if sys.stderr.isatty() else "json")))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("towline").setLevel(level.upper())
    logging.getLogger("nats").setLevel(logging.CRITICAL)  # the bus reports its errors itself
    logging.getLogger("opentelemetry").addHandler(_Seldom(handler))
    logging.getLogger("opentelemetry").propagate = False


def configured() -> tuple[str, Style | None]:
    """What `configure` was given, for a process that this one starts."""
    formatters = (handler.formatter for handler in logging.getLogger().handlers)
    style = next((each.style for each in formatters if isinstance(each, _Formatter)), None)
    return logging.getLevelName(logging.getLogger("towline").getEffectiveLevel()), style


def capture_uncaught() -> None:
    """Log what threads and destructors raise. Python would print it unmasked."""
    threading.excepthook = sys.unraisablehook = _log_uncaught


class ThrottledLog:
    """Says that something is wrong when it starts or changes, again each minute, and when over."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._said: dict[str, float] = {}
        self.text = ""

    def set(self, text: str) -> None:
        self.text, now = text, time.monotonic()
        self._said = {said: when for said, when in self._said.items() if now - when < 60}
        if text not in self._said:
            self._said[text] = now
            self._log.warning("%s", text)

    def clear(self, relief: str) -> None:
        if self.text:
            self._log.info("%s", relief)
            self.text, self._said = "", {}


class _Seldom(logging.Handler):
    """A collector that is down fails every export. One line a minute says so."""

    def __init__(self, target: logging.Handler) -> None:
        super().__init__()
        self._target = target
        self._next = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 60
            cause = f" {record.exc_info[1]}" if record.exc_info else ""
            record.msg, record.args = f"tracing: {record.getMessage()}{cause}", ()
            record.exc_info = None
            self._target.handle(record)


def _scrubber(record: logging.LogRecord) -> Callable[[str], str]:
    """The garbage collector reports what nobody awaited, in whichever reconcile happens to run."""
    return scope.recent if record.name in ("asyncio", _UNCAUGHT.name) else scope.scrub


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception:  # logging's own report of this would print the arguments unmasked
        return f"{record.msg} {record.args!r}"


def _log_uncaught(report: Any) -> None:
    if report.exc_type is not SystemExit:
        error = (report.exc_type, report.exc_value, report.exc_traceback)
        _UNCAUGHT.error("an exception was raised where nothing could catch it", exc_info=error)


class _Formatter(logging.Formatter):
    def __init__(self, style: Style) -> None:
        super().__init__()
        self.style = style
        self._json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        here = scope.current.get()
        span = trace.get_current_span().get_span_context()
        scrub = _scrubber(record)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": here.service,
            "controller": here.controller,
            "parent": here.parent,
            "message": scrub(_message(record)),
            "trace_id": trace.format_trace_id(span.trace_id) if span.is_valid else "",
            "error": scrub(self.formatException(record.exc_info)) if record.exc_info else "",
        }
        if not all(map(str.isascii, line.values())):  # a lone surrogate can't be written
            line = {key: value.encode(errors="replace").decode() for key, value in line.items()}
        if self._json:
            encoded = msgspec.json.encode({k: v for k, v in line.items() if v}).decode()
            return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)
        where = " ".join(filter(None, (here.service, here.controller, here.parent)))
        text = f"{line['time'][11:19]} {line['level']:<7} {where}{': ' * bool(where)}"
        text += line["message"] + (f" trace={line['trace_id']}" if span.is_valid else "")
        return printable(f"{text}\n{line['error']}".rstrip())
