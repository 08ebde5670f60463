"""Finds the dates and times in a line, and tells whether one that changed is the present.

Times and numeric dates are read in any language. A name of a month or a day that is not listed
here counts as an ordinary word, so its change is an edit like any other.
"""

import re
import time
from datetime import date
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_LONGEST_LINE = 4000
_NEAR = 30 * _MINUTE  # to this machine's clock, for a time to be the present outright
_EXACT = 90  # seconds
_WIDEST_ZONE = 15 * _HOUR
_DRIFT = 2 * _MINUTE  # by which a clock in another zone may outrun the time that has passed

_MONTHS = [
    "january jan janvier januar enero gennaio janeiro januari января",
    "february feb février februar febrero febbraio fevereiro februari февраля",
    "march mar mars märz marzo março maart марта",
    "april apr avril abril aprile апреля",
    "may mai mayo maggio maio mei мая",
    "june jun juin juni junio giugno junho июня",
    "july jul juillet juli julio luglio julho июля",
    "august aug août agosto augustus августа",
    "september sep sept septembre septiembre settembre setembro сентября",
    "october oct octobre oktober octubre ottobre outubro октября",
    "november nov novembre noviembre novembro ноября",
    "december dec décembre dezember diciembre dicembre dezembro декабря",
]
_MONTH_OF = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}
_MONTH = "|".join(sorted(_MONTH_OF, key=len, reverse=True))
_WEEKDAY = (
    r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
    r"|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|(?:mon|diens|donners|frei|sams|sonn)tag"
    r"|mittwoch|lunes|martes|miércoles|jueves|viernes|s[áa]ba[dt]o|domingo|domenica"
    r"|(?:lune|marte|mercole|giove|vener)dì|(?:segunda|terça|quarta|quinta|sexta)-feira"
    r"|(?:maan|dins|woens|donder|vrij|zater|zon)dag"
    r"|понедельник|вторник|среда|четверг|пятница|суббота|воскресенье)\b"
    r"|(?:星期|周)[一二三四五六日天]|[月火水木金土日](?:曜日?|(?=[)）]))|[월화수목금토일]요일"
)
_PIECE = re.compile(
    r"(?<![\d$€£])(?:"
    r"(?P<y1>\d{4}) ?[-/.年년] ?(?P<m1>\d\d?) ?[-/.月월] ?(?P<d1>\d\d?)(?!\d)[日일]?"
    r"|(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<y2>\d{4})(?!\d)"
    rf"|(?P<d3>\d\d?)(?:st|nd|rd|th|er|\.)?[ -](?:de |of )?(?P<m3>{_MONTH})\b\.?"
    r"(?:,?[ -](?:de )?(?P<y3>\d{4})(?!\d))?"
    rf"|\b(?P<m4>{_MONTH})\.? +(?P<d4>\d\d?)(?![\d:])(?:st|nd|rd|th)?(?:,? (?P<y4>\d{{4}})(?!\d))?"
    r"|(?P<hour>\d\d?)(?:[:：h]|[时時点시] ?)(?P<minute>\d\d)(?!\d)[分분]?"
    r"(?::?(?P<second>\d\d(?:\.\d+)?)[秒초]?)?(?:\s?(?P<half>[ap])\.?m\b\.?)?(?:[+-]\d\d:?\d\d\b)?"
    r"|\b(?P<epoch>1\d{9})(?:\.?\d{3,9})?\b"
    rf")|{_WEEKDAY}",
    re.IGNORECASE,
)
_JOINER = re.compile(r"[\s,(（)）]*(?:[^\W\d]{1,3}\b|T|-|a las|上午|下午)?[\s,]*")
_SAYS_NOW = re.compile(
    r"(?:current[ _-]?(?:local |utc |system )?(?:date|time|day)(?:(?: and | & |[ /_-]?)time|stamp)?"
    r"|today(?:'s|s)?[ _](?:date|is)|it is (?:now|currently)"
    r"|(?:当前|现在|現在)的?(?:时间|日期|時刻|日時))"
    r"(?: \([\w /+-]*\))?(?: is)?(?: now)?[\W_]*$",
    re.IGNORECASE,
)
_OPENING = re.compile(r"[\W_]*(?:[Tt]he )?")
_ONLY_A_ZONE = re.compile(r"(?:[\W\d_]|Z\b|\b[A-Z]{1,3}[TC]\b|\b[A-Z][a-z]+/\w+|</\w+>)*+")


class Tick(IntEnum):
    """How a line's dates and times moved."""

    OTHERWISE = 0
    FORWARD = 1
    NEAR_THE_PRESENT = 2  # as an appointment may be too
    THE_PRESENT = 3  # it says so, or showed the very minute at which it was sent


class Stamp(NamedTuple):
    """A date, a time of day, or both, as written side by side."""

    text: str
    lead: str  # the text between the previous stamp and this one
    days: tuple[int, ...]  # since 1970; 01/02 has two readings
    seconds: float | None


class StampedLine(NamedTuple):
    words: tuple[str, ...]  # the line without its stamps
    stamps: tuple[Stamp, ...]


@lru_cache(256)
def _read(line: str, year: int) -> StampedLine:
    stamps: list[Stamp] = []
    words, end = [], 0
    for piece in _PIECE.finditer(line):
        between, end = line[end : piece.start()], piece.end()
        days, seconds = _days(piece, year), _seconds(piece)
        last = stamps[-1] if stamps and _JOINER.fullmatch(between) else None
        if last and not (days and last.days) and None in (seconds, last.seconds):
            seconds = last.seconds if seconds is None else seconds
            stamps[-1] = Stamp(last.text + piece[0], last.lead, days or last.days, seconds)
        else:
            stamps.append(Stamp(piece[0], between, days, seconds))
        words.append(between)
    return StampedLine((*words, line[end:]), tuple(stamps))


def _days(piece: re.Match[str], year: int) -> tuple[int, ...]:
    if piece["epoch"]:
        return (int(piece["epoch"]) // _DAY,)
    if piece["y1"]:
        readings = [piece.group("y1", "m1", "d1")]
    elif piece["y2"]:
        readings = [piece.group("y2", "a", "b"), piece.group("y2", "b", "a")]
    elif name := piece["m3"] or piece["m4"]:
        month = _MONTH_OF.get(name.lower(), 0)
        readings = [(piece["y3"] or piece["y4"] or year, month, piece["d3"] or piece["d4"])]
    else:
        return ()
    days = []
    for reading in readings:
        try:
            days.append((date(*map(int, reading)) - date(1970, 1, 1)).days)
        except ValueError:
            continue
    return tuple(days)


def _seconds(piece: re.Match[str]) -> float | None:
    if piece["epoch"]:
        return int(piece["epoch"]) % _DAY
    if not piece["hour"]:
        return None
    hour = int(piece["hour"])
    if piece["half"]:
        hour = hour % 12 + 12 * (piece["half"].lower() == "p")
    return hour * _HOUR + int(piece["minute"]) * _MINUTE + float(piece["second"] or 0)


def _pair(old: str, new: str, now: float) -> tuple[StampedLine, StampedLine] | None:
    if max(len(old), len(new)) > _LONGEST_LINE:
        return None
    year = time.gmtime(now).tm_year
    was, is_now = _read(old, year), _read(new, year)
    same_words = was.words == is_now.words and len(was.stamps) == len(is_now.stamps)
    return (was, is_now) if same_words and was.stamps else None


@lru_cache(64)
def label_of(line: str) -> str | None:
    """The words before the date or time, of a line that gives the present and says nothing else."""
    if len(line) > _LONGEST_LINE:
        return None
    words, stamps = _read(line, 1970)
    if len(stamps) != 1 or not _ONLY_A_ZONE.fullmatch(words[-1]):
        return None
    found = _SAYS_NOW.search(words[0])
    return words[0] if found and _OPENING.fullmatch(words[0][: found.start()]) else None


def forget_all() -> None:
    """Drops the lines that were kept so as not to be read twice."""
    _read.cache_clear()
    label_of.cache_clear()


def shape(old: str, new: str, now: float) -> object | None:
    """What names a clock, if two lines differ in nothing but dates and times."""
    if not (pair := _pair(old, new, now)):
        return None
    was, is_now = pair
    moved = [one.text != other.text for one, other in zip(was.stamps, is_now.stamps, strict=True)]
    return was.words, moved


def tick(old: str, new: str, now: float, elapsed: float) -> Tick:
    """The least that can be said of all the stamps that differ between two lines of one shape."""
    if not (pair := _pair(old, new, now)):
        return Tick.OTHERWISE
    stamps = zip(pair[0].stamps, pair[1].stamps, strict=True)
    ticks = (_tick(one, other, now, elapsed) for one, other in stamps if one.text != other.text)
    return min(ticks, default=Tick.OTHERWISE)


def _tick(old: Stamp, new: Stamp, now: float, elapsed: float) -> Tick:
    if _SAYS_NOW.search(new.lead[-80:]):
        return Tick.THE_PRESENT
    if bool(old.days) != bool(new.days) or (old.seconds is None) != (new.seconds is None):
        return Tick.OTHERWISE
    local = now + time.localtime(now).tm_gmtoff
    passed = (new.seconds or 0) - (old.seconds or 0)
    was_exact = old.seconds is not None and any(
        abs((old.seconds - at + elapsed + _DAY / 2) % _DAY - _DAY / 2) < _EXACT
        for at in (now, local)
    )
    near = Tick.THE_PRESENT if was_exact else Tick.NEAR_THE_PRESENT
    if not new.days:
        if new.seconds is None or not 0 < passed % _DAY < _DAY / 2:
            return Tick.OTHERWISE
        off = min(abs((new.seconds - at + _DAY / 2) % _DAY - _DAY / 2) for at in (now, local))
        in_step = off < _NEAR and passed % _DAY <= elapsed + _DRIFT
        return near if in_step else Tick.FORWARD
    best = Tick.OTHERWISE
    for was, day in ((was, day) for was in old.days for day in new.days):
        if (advance := (day - was) * _DAY + passed) <= 0:
            continue
        if new.seconds is None:
            if advance > elapsed + _DAY:
                continue  # a date that leaps is a deadline
            present = abs(day - local // _DAY) <= 1
        else:
            off = min(abs(day * _DAY + new.seconds - at) for at in (now, local))
            in_step = off < _WIDEST_ZONE and advance <= elapsed + _DRIFT
            present = in_step or (off < _NEAR and advance <= elapsed + _NEAR)
        best = max(best, near if present else Tick.FORWARD)
    return best
