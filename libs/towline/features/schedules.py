"""When a schedule last came due, and when it next will."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

Schedule = str | timedelta | datetime | None
Moments = Mapping[str, tuple[str, float]]
"""For each schedule function: what it returned, and the latest moment of that, or 0 for none."""

_SECOND = timedelta(seconds=1)
_MAX_CRON = 256
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Due(NamedTuple):
    last: datetime | None
    next: datetime | None


def due(schedule: Schedule, created: datetime, now: datetime) -> Due:
    """In UTC. Only moments since `created` count. Raises ValueError, with the remedy."""
    now = max(now, created)
    if schedule is None:
        return Due(None, None)
    if isinstance(schedule, str):
        last, following = _of_cron(schedule, now)
    elif isinstance(schedule, timedelta):
        last, following = _of_period(schedule, created, now)
    elif isinstance(schedule, datetime):
        if schedule.utcoffset() is None:
            raise ValueError("its datetime has no time zone; give it one, such as UTC")
        last, following = (schedule, None) if schedule <= now else (None, schedule)
    else:
        kind = type(schedule).__name__
        raise ValueError(f"it returned a {kind}; return cron text, a timedelta, a datetime or None")
    last = last if last and last >= created else None
    return Due(last and last.astimezone(UTC), following and following.astimezone(UTC))


def have_ticked(before: Moments, now: Moments) -> bool:
    """Whether a moment has come due. A schedule that has itself changed does not count."""
    return any(
        now[k][0] == text and now[k][1] != at for k, (text, at) in before.items() if k in now
    )


def _of_period(period: timedelta, created: datetime, now: datetime) -> Due:
    if period < _SECOND:
        raise ValueError(f"its period is {period.total_seconds():g} s; the shortest is 1 s")
    count = (now - created) // period
    last = created + count * period
    is_last = period > datetime.max.replace(tzinfo=UTC) - last
    return Due(last if count else None, None if is_last else last + period)


def _of_cron(text: str, now: datetime) -> Due:
    if len(text) > _MAX_CRON:
        raise ValueError(f"its cron text has {len(text):,} characters; the limit is {_MAX_CRON}")
    words, zone = text.split(), _zone(text)
    expression = " ".join(words[1:] if zone else words)
    expression = _MACROS.get(expression.lower(), expression).replace("?", "*")
    start = now.replace(microsecond=0)
    try:
        ahead = CronSim(expression, start.astimezone(zone or UTC))
        following = next((each for each in ahead if each > now), None)
        # From the next moment, since the hour that a clock repeats may hold one that has passed.
        back = CronSim(expression, following or start.astimezone(zone or UTC), reverse=True)
        return Due(next((each for each in back if each <= now), None), following)
    except CronSimError as error:
        example = '"0 3 * * *" or "CRON_TZ=Europe/Oslo 0 3 * * *"'
        raise ValueError(f"{text!r} is not cron: {str(error).lower()}; write {example}") from None


def _zone(text: str) -> tzinfo | None:
    name, sign, value = next(iter(text.split()), "").partition("=")
    if not sign or name not in ("CRON_TZ", "TZ"):
        return None
    try:
        return ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'there is no time zone {value!r}; write it like "Europe/Oslo"') from None
