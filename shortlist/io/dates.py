"""Dates and clock times written as text. One without a zone is in UTC, never in the machine's zone."""

import re
from datetime import UTC, datetime, timedelta, timezone

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:[t:_]|,? (?:at )?)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone_hours>[+-]\d\d?):?(?P<zone_minutes>\d\d)?(?: utc)?)?)?"
)
_DATES = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[.日]?",
    # 24-01-31 is left out: its year could be at either end.
    r"(?!\d\d?-\d\d?-\d\d\b)(?P<first>\d\d?)[-/.] ?(?P<middle>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    r"(?P<day>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_SPELLINGS = [re.compile(_WEEKDAY + date + _CLOCK) for date in _DATES]
_COMPACT = re.compile(
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:[t ]?(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?z?)?"
)


def read_date(text: str, order: str | None = None) -> datetime | None:
    """None if the text is no date, or if it is one like 01/02/2024 and `order` does not settle it."""
    dates = date_readings(text)
    if order in (DAY_FIRST, MONTH_FIRST):
        return dates.get(order)
    return next(iter(dates.values())) if len(set(dates.values())) == 1 else None


def date_readings(text: str) -> dict[str, datetime]:
    """What the text means under each order of day and month that it allows."""
    text = " ".join(text.lower().split())
    match = next(filter(None, (spelling.fullmatch(text) for spelling in (*_SPELLINGS, _COMPACT))), None)
    if match is None:
        return {}
    parts = match.groupdict()
    if "first" not in parts:
        moment = _moment(parts, parts["day"], parts["month"])
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), moment) if moment else {}
    moments = {
        DAY_FIRST: _moment(parts, parts["first"], parts["middle"]),
        MONTH_FIRST: _moment(parts, parts["middle"], parts["first"]),
    }
    return {order: moment for order, moment in moments.items() if moment}


def _moment(parts: dict[str, str], day: str, month: str) -> datetime | None:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half == "pm" else 0)
    microsecond = int((parts.get("fraction") or "")[:6].ljust(6, "0"))
    try:
        clock = hour, int(parts["minute"] or 0), int(parts["second"] or 0), microsecond
        return datetime(year, _MONTHS.get(month) or int(month), int(day), *clock, tzinfo=_zone(parts))
    except ValueError:
        return None


def _zone(parts: dict[str, str]) -> timezone:
    if not (hours := parts.get("zone_hours")):
        return UTC
    offset = timedelta(hours=abs(int(hours)), minutes=int(parts["zone_minutes"] or 0))
    return timezone(-offset if hours.startswith("-") else offset)
