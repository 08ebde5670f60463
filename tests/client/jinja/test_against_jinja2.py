"""Whichever engine renders, the text is Jinja2's: on generated templates, and on real ones."""

import os
import random
from collections import Counter

import jinja2
import pytest

from rcd_client import Jinja, TemplateError
from rcd_client.jinja.library import Library
from tests.support import jinja_corpus

NAMES = ["a", "b", "c", "x", "rows", "rows", "doc", "doc"]
ODD_NAMES = ["items", "debug", "range", "loop", "m", "self"]
TEXTS = ["", "a", " Ab\n", "é ß İ", "<'&\">", "\x1c\x85 a\u2028", "{{ a }}", "\ud800", "1"]
SCALARS = [*TEXTS, *TEXTS, None, True, False, 0, 1, -2, 2**61, 2**200, 1e20]
LITERALS = ["'a'", '""', r'"\n\'"', r"'\x41'", "0", "1", "2", "true", "none", "None", "1.5"]
FORMS = [
    *("@.a", "@.b", "@['a']", "@[0]", "@[-1]", "@[@]", "@[1:]", "@.items", "@.0", "(@)", "(@)"),
    *("@ and @", "@ or @", "not @", "@ ~ @", "@ if @", "@ if @ else @", "@ + @", "@ - 1"),
    *("@ == @", "@ != @", "@ < @", "@ in @", "'a' in @", "'a' not in @", "@ in ['a', 1]"),
    *("@ is defined", "@ is undefined", "@ is not none", "@ is string", "@ is mapping"),
    *("@|length", "@|length > 1", "@|count - 1", "@|trim", "@|upper", "@|lower", "@|join"),
    *("@|join(', ')", "@|default(@)", "@|d(@, true)", "@|default", "@|list|length", "@|list"),
    *("@.values()|join", "@.items()|join", "@.keys()|length", "[@]", "[1, 'a']|join"),
]
LOOP_FORMS = ["loop.index", "loop.first", "loop.last", "loop.revindex0 + 1", "rows[loop.index0]"]
GAPS = ["", "", "t", " ", "\n", "  \n  ", "\n\n", "\t", "t\n ", "\xa0", "\x0c", "\u2028", "\x1f"]


class Writer:
    """Writes templates that lie on both sides of each rule in `agreement`."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice

    def value(self, depth=2):
        kind = self.chance.random()
        if depth == 0 or kind < 0.5:
            return self.pick(SCALARS)
        if kind < 0.75:
            return [self.value(depth - 1) for _ in range(self.pick([0, 1, 2]))]
        return {key: self.value(depth - 1) for key in self.chance.sample(["a", "b", "items"], 2)}

    def variables(self):
        given = {name: self.value(1) for name in "abcx"}
        given |= {"rows": [self.value(1), self.value(1)], "doc": {"a": self.value(), "b": "B"}}
        return {name: value for name, value in given.items() if self.chance.random() < 0.85}

    def name(self):
        return self.pick(ODD_NAMES if self.chance.random() < 0.03 else NAMES)

    def expression(self, depth=2):
        kind = self.chance.random()
        if depth == 0 or kind < 0.4:
            return self.name() if self.chance.random() < 0.85 else self.pick(LITERALS)
        if kind < 0.43:
            return self.pick(LOOP_FORMS)
        first, *rest = self.pick(FORMS).split("@")
        return first + "".join(self.expression(depth - 1) + piece for piece in rest)

    def tag(self, words, start="{%", end="%}"):
        left, right = (self.pick(["", "", "", "-", "+" if end == "%}" else ""]) for _ in "12")
        before, after = self.pick(GAPS[:-1] * 9 + GAPS), self.pick(GAPS[:-1])
        return f"{before}{start}{left} {words} {right}{end}{after}"

    def body(self, others, depth=2):
        return "".join(self.statement(others, depth) for _ in range(self.pick([1, 1, 2, 3])))

    def statement(self, others, depth):
        def block(opening, *middle):
            parts = (self.tag(words) + self.body(others, depth - 1) for words in (opening, *middle))
            return "".join(parts) + self.tag("end" + opening.split()[0])

        def printed(expression):
            return self.tag(expression, "{{", "}}")

        other, e = repr(self.pick(others)), self.expression
        simple = [
            *[lambda: printed(e())] * 6,
            lambda: self.tag(f"set {self.name()} = {e(1)}"),
            lambda: self.tag(f"include {other}" + self.pick(["", "", " ignore missing"])),
            lambda: self.tag("note", "{#", "#}"),
            lambda: self.tag("raw") + "{{ a }}" + self.tag("endraw"),
        ]
        nested = [
            lambda: block(f"if {e()}", *self.pick([[], ["else"], [f"elif {e(1)}", "else"]])),
            lambda: block(f"for {self.name()} in {self.pick(['rows', e(1)])}"),
            lambda: block("for x in rows", "else"),
            lambda: self.tag("for x in rows") + printed(self.pick(LOOP_FORMS)) + self.tag("endfor"),
            lambda: block(f"for a, b in {self.pick(['doc', e(1)])}.items()"),
            lambda: block(f"block {self.pick('pqr')}"),
            lambda: self.tag("block p") + printed("super()") + self.tag("endblock"),
            lambda: block(f"macro m({self.pick(['a', 'a, b', 'a=1'])})") + printed(f"m({e(1)})"),
            lambda: self.tag("import 'macros' as k") + printed(f"k.m({e(1)})"),
            lambda: self.tag("from 'macros' import m") + printed(f"m({e(1)})"),
        ]
        return self.pick(simple + nested * (depth > 0))()

    def files(self):
        parent = self.pick(["", "", self.tag("extends 'base'")])
        macro = self.tag("macro m(a)") + self.body(["gone"], 1) + self.tag("endmacro")
        return {
            "main": parent + self.body(["part", "part", "gone"]),
            "base": self.body(["part"], 1) + self.tag("block p") + "P" + self.tag("endblock"),
            "part": self.body(["gone"], 1),
            "macros": macro,
        }


def outcome(render, *args, **options):
    try:
        return render(*args, **options)
    except Exception as error:
        return error


def is_listed_difference(expected):
    """Those in docs/templates.md."""
    return "'NoneType' object is not iterable" in str(expected) or "<Macro " in str(expected)


def compare(seed):
    """How many renders MiniJinja did."""
    writer = Writer(seed)
    files, strict = writer.files(), writer.chance.random() < 0.3
    flags = "trim_blocks", "lstrip_blocks", "keep_trailing_newline"
    options = {flag: writer.chance.random() < 0.3 for flag in flags}
    used = {"main"}
    for name in files:  # each refers only to later ones
        used |= {other for other in files if name in used and repr(other) in files[name]}
    wire = {"files": {name: [name, files[name]] for name in used} | {"gone": None}}
    library = Library(wire, [], Jinja(**options), strict, lambda name: None)
    if not library.minijinja:
        return 0
    library.render_with_jinja2 = lambda *_: None
    undefined = jinja2.StrictUndefined if strict else jinja2.Undefined
    oracle = jinja2.Environment(loader=jinja2.DictLoader(files), undefined=undefined, **options)
    rendered = 0
    for variables in (writer.variables() for _ in range(8)):
        if (text := library.render("main", variables)) is not None:
            expected = outcome(lambda given: oracle.get_template("main").render(given), variables)
            case = {name: files[name] for name in used}, variables, strict, options
            assert text == expected or is_listed_difference(expected), (seed, text, expected, case)
            rendered += 1
    return rendered


@pytest.mark.filterwarnings("ignore::SyntaxWarning")  # of Python, about `1[0]`
def test_minijinja_is_given_only_what_it_renders_as_jinja2_does(long):
    assert sum(map(compare, range(100_000 if long else 2000))) > 1000


@pytest.mark.skipif("JINJA_CORPUS" not in os.environ, reason="JINJA_CORPUS is not set")
def test_real_agents_templates(rcd, monkeypatch):
    counts, different = Counter(), []
    with_jinja2 = Library.render_with_jinja2

    def counted(*args):
        text = with_jinja2(*args)
        counts["renders by Jinja2"] += 1
        return text

    monkeypatch.setattr(Library, "render_with_jinja2", counted)
    for folder, name, shape in jinja_corpus.templates():
        texts = 0
        for strict, trim in ((False, False), (True, False), (False, True)):
            options = {"trim_blocks": trim, "lstrip_blocks": trim}
            oracle = jinja_corpus.plain_jinja2([folder], strict, **options).get_template(name)
            syntax = Jinja(filters=jinja_corpus.FILTERS, **options)
            for seed in range(8):
                variables = shape.variables(seed, objects=seed > 5, missing=0.2 * (seed % 2))
                expected = outcome(oracle.render, variables)
                got = outcome(rcd.render, name, [folder], variables, strict=strict, syntax=syntax)
                if isinstance(expected, str):
                    texts += 1
                if got != expected and (
                    isinstance(expected, str) or type(got) is not TemplateError
                ):
                    different.append((folder, name, repr(expected)[:200], repr(got)[:200]))
        counts.update({"templates": 1, "that gave a text": texts > 0, "renders": texts})
        counts["errors in both"] += 24 - texts
    print(dict(counts))
    assert different == []
    assert counts["that gave a text"] >= 100
