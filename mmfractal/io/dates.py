"""Which of two scenes is the earlier, as far as their names say."""

import re
from datetime import datetime

from dateutil import parser

_EARLIER, _LATER = {"before", "pre", "old"}, {"after", "post", "new"}
_SATELLITE = re.compile(r"\bs[123][a-d]\b")  # S2A and S2B take turns
_PART = r"(?:\d\d?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_YEAR = r"(?<!\d)(?:19|20)\d\d"
_DATE = re.compile(
    rf"{_YEAR}\d{{4}}(?!\d)"
    rf"|(?:(?<![a-z\d]){_PART} ?){{0,2}}(?P<year>{_YEAR})(?!\d)(?: ?{_PART}(?![a-z\d])){{0,2}}"
)


def is_earlier(first: str, second: str) -> bool | None:
    """None unless every reading of the two names gives the same order."""
    names = [re.sub(r"[\W_]+", " ", name.lower()) for name in (first, second)]
    names = [_SATELLITE.sub("", name) for name in names]
    words = [re.findall(r"[a-z]+|\d+", name) for name in names]
    ranks = [bool(_LATER & set(own)) - bool(_EARLIER & set(own)) for own in words]
    readings = list(zip(*map(_readings, names), strict=False))
    orders = {one < other for one, other in readings if one != other}
    # A word settles dates that read both ways. Against clear ones, it may be a place's name.
    if ranks[0] != ranks[1]:
        return None if orders == {ranks[0] > ranks[1]} else ranks[0] < ranks[1]
    if orders:
        return orders.pop() if len(orders) == 1 else None
    # Counted, as in t1 and t2, or A and B.
    differing = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    counts = [word.lstrip("0") or "0" for pair in differing for word in pair]
    is_counted = sorted(counts) in (["0", "1"], ["1", "2"], ["a", "b"])
    return counts[0] < counts[1] if is_counted else None


def _readings(name: str) -> list[datetime]:
    """Its first date, with the month before the day and with the day before the month."""
    if not (found := _DATE.search(name)):
        return []
    may_swap = bool(found["year"]) and found.start() < found.start("year")
    start = datetime(2000, 1, 1)
    try:
        return [parser.parse(found[0], default=start, dayfirst=d) for d in (False, may_swap)]
    except ValueError:
        return [start.replace(int(found["year"]))] * 2 if found["year"] else []
