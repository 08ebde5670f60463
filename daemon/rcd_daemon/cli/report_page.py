"""A report as one page without a script. It is built as a tree, so a name can only be text."""

from collections.abc import Sequence
from datetime import date, timedelta
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from rcd_client.money_words import Group, dollars, is_unpriced, saved
from rcd_daemon.cli import report_words as words

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_NO_ADVICE = "No option would pay. The command rcd explain shows what changed before each miss."
_ROWS = 25  # of a table, before the rest is folded away


def page(report: dict[str, Any]) -> str:
    html = Element("html", lang="en")
    head = _add(html, "head")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", "rcd report")
    _add(head, "style", files(__package__).joinpath("report.css").read_text("utf-8"))
    main = _add(_add(html, "body"), "main")
    _add(main, "h1", "rcd report")
    _add(main, "p", words.period(report), "quiet")
    if report["total"]["turns"]:
        for section in (_totals, _days, _advice, _causes, _groups):
            section(main, report)
        _add(main, "p", words.ESTIMATES, "quiet end")
    else:
        _add(main, "p", words.NOTHING, "card")
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str = "", kind: str = "", /, **more: str) -> Element:
    element = SubElement(parent, tag, more | ({"class": kind} if kind else {}))
    element.text = text
    return element


def _totals(main: Element, report: dict[str, Any]) -> None:
    total = report["total"]
    if not is_unpriced(total):
        gain, cards = saved(total), _add(main, "dl", "", "cards")
        for title, amount, kind in (
            ("Spent", total["spent"], ""),
            ("Without rcd", total["without_rcd"], ""),
            ("Lost by rcd", -gain, "loss") if gain < 0 else ("Saved by rcd", gain, "gain"),
            ("Still avoidable", total["avoidable"], ""),
        ):
            card = _add(cards, "div", "", "card")
            _add(card, "dt", title)
            _add(card, "dd", dollars(amount), kind)
    _add(main, "p", words.summary(total))
    for caveat in words.caveats(report):
        _add(main, "p", caveat, "caveat")


def _days(main: Element, report: dict[str, Any]) -> None:
    days = {day["name"]: day for day in report["days"]}
    if not (top := max(max(day["spent"], day["without_rcd"]) for day in days.values())):
        return
    _add(main, "h2", "The bill by day")
    figure = _add(main, "figure", "", "card")
    legend = _add(figure, "figcaption")
    _add(legend, "span", "Spent", "key spent")
    _add(legend, "span", "Without rcd", "key bare")
    chart = _add(
        figure, "div", "", "chart", role="img", **{"aria-label": "The table below, as bars"}
    )
    axis = _add(chart, "div", "", "axis")
    for share in (1, 0.5, 0):
        _add(axis, "span", dollars(top * share))
    bars = _add(chart, "div", "", "bars")
    first, last = date.fromisoformat(min(days)), date.fromisoformat(max(days))
    for number in range((last - first).days + 1):
        name = str(first + timedelta(number))
        spent, bare = (days.get(name, {}).get(key, 0) for key in ("spent", "without_rcd"))
        title = f"{name}: {dollars(spent)}, or {dollars(bare)} without rcd"
        pair = _add(bars, "div", title=title)
        for amount, kind in ((spent, "spent"), (bare, "bare")):
            _add(pair, "i", "", kind, style=f"height:{amount / top:.2%}")
    ends = _add(chart, "div", "", "ends")
    for day in dict.fromkeys((first, last)):
        _add(ends, "span", str(day))
    _figures(_folded(main, "Each day's figures"), "Day", report["days"], report)


def _advice(main: Element, report: dict[str, Any]) -> None:
    _add(main, "h2", "What to change")
    if not report["advice"]:
        _add(main, "p", _NO_ADVICE, "quiet")
    parent = main
    for number, piece in enumerate(report["advice"]):
        if number == _ROWS:
            parent = _folded(main, f"{len(report['advice']) - _ROWS:,} more")
        card = _add(parent, "article", "", "card")
        heading = _add(card, "h3")
        _add(heading, "span", f"Save {words.saving(piece)}", "gain")
        _add(heading, "bdi", f" for {piece['agent']}" if piece["agent"] else "")
        _add(card, "p", piece["text"])
        if piece["config"]:
            _add(card, "p", "Or in config.toml:", "quiet")
            _add(card, "pre", piece["config"])


def _causes(main: Element, report: dict[str, Any]) -> None:
    if rows := [words.cause_cells(cause) for cause in report["causes"]]:
        _add(main, "h2", "Why the cache missed")
        _table(main, ("Cause", "Tokens", "Cost", "Avoidable"), rows)


def _groups(main: Element, report: dict[str, Any]) -> None:
    by, groups = report["by"], report["groups"]
    _add(main, "h2", f"By {by}")
    _figures(main, by.capitalize(), groups[:_ROWS], report)
    if rest := groups[_ROWS:]:
        _figures(_folded(main, f"{len(rest):,} more"), by.capitalize(), rest, report)


def _folded(parent: Element, summary: str) -> Element:
    details = _add(parent, "details")
    _add(details, "summary", summary)
    return details


def _figures(parent: Element, title: str, groups: Sequence[Group], report: dict[str, Any]) -> None:
    rows = [words.cells(group, report) for group in groups]
    _table(parent, [title, *words.titles(report)], rows)


def _table(parent: Element, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = _add(_add(parent, "div", "", "card wide"), "table")
    head, body = _add(_add(table, "thead"), "tr"), _add(table, "tbody")
    for title in titles:
        _add(head, "th", title)
    for name, *figures in rows:
        row = _add(body, "tr")
        _add(row, "td", name)
        for figure in figures:
            _add(row, "td", figure, "loss" * figure.startswith("-"))
