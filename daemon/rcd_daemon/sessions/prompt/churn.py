"""Recognises lines that report a changing value and give no instruction."""

import re

LONGEST_LINE = 200

_WHEN = r"(?:date|time|day|datetime|timestamp)"
_LABEL = rf"(?:(?:local|utc|system)[ _-])?{_WHEN}(?:(?: and | & |[ /_-]){_WHEN})?(?: \([\w /]+\))?"
_ASSIGNS = r"""(?:[*"]{0,2} ?[:=>][*]{0,2}| is(?: now)?:?)"""
_LEAD = r"""[\s<*#"-]*+"""
# A quick first look, which most lines fail.
may_be_clock = re.compile(
    rf"{_LEAD}(?:[Cc][Uu][Rr]|[Tt][Oo][Dd]|[Tt][Hh][Ee] |[Nn][Oo][Ww]|[Ii][Tt] )"
).match
_NOW = re.compile(
    rf"{_LEAD}((?:the )?(?:current|today's|todays)[ _-]?{_LABEL}|today|now"
    rf"|it is now|it is currently)(?:{_ASSIGNS}|(?<=now)|(?<=currently))",
    re.IGNORECASE,
)
_BARE = re.compile(rf"{_LEAD}((?:the )?{_LABEL}){_ASSIGNS}", re.IGNORECASE)
_ZONE = re.compile(r"</[\w-]+>|\b[A-Z][a-z]+/[A-Za-z_/]+|\b[A-Z]{1,3}T\b|\((?:\w+ ){1,4}Time\)")
_DATE_WORD = re.compile(
    r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?|feb(?:ruary)?"
    r"|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?|[apmtz]|[ap]m|st|nd|rd|th|at|of|the|utc|local|time(?:zone)?"
)
_WORD = re.compile(r"[^\W\d_]+")
_FIELD = re.compile(r"[^\d:=]{2,60}[:=](?:\s*+\S++){1,4}\s*")
_RULE_WORD = re.compile(
    r"(?<![a-z])(?:max(?:imum)?|min(?:imum)?|limit(?:s|ed)?|cap|threshold|most|least|up to|only"
    r"|must|should|may|never|always|not|don't|use|allow(?:ed)?|permitted|forbidden|rule)(?![a-z])"
)
_VALUE = re.compile(r"[\w.+-]+")

OVERVIEW_FIELDS = ("Working directory:", "Line count:")


def clock_label(line: str, *, bare: bool) -> str | None:
    """The label of a line that gives the current date or time, and says nothing more.

    `Date: ...` or `The date is ...` may be that of anything, so it counts only where `bare` allows.
    """
    label = _NOW.match(line) or (_BARE.match(line) if bare else None)
    if not label:
        return None
    value = _ZONE.sub("", line[label.end() :])
    dated = any(map(str.isdigit, value))
    if dated and all(_DATE_WORD.fullmatch(word) for word in _WORD.findall(value.lower())):
        return label[1].lower()
    return None


def field_shape(line: str) -> str | None:
    """A short `label: value` line with its numbers and ids masked, unless it reads as a rule."""
    if len(line) > LONGEST_LINE or not _FIELD.fullmatch(line) or _RULE_WORD.search(line.lower()):
        return None
    shape = _VALUE.sub(lambda word: "\0" if any(map(str.isdigit, word[0])) else word[0], line)
    return shape if shape != line else None
