"""Which templates and values MiniJinja renders as Jinja2 does.

Where they differ, MiniJinja is often silent: it reads a named tuple's fields and an enum's `value`
as undefined, and an undefined `items` as a method. So this lists what is known to agree. What
MiniJinja refuses with an error needs no rule, since Jinja2 then renders it.
"""

import re
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, nodes

from rcd_protocol import limits

# MiniJinja is given Python's own functions for these. They refuse an undefined value.
PYTHON_FILTERS: dict[str, Any] = {
    "trim": str.strip,
    "lower": str.lower,
    "upper": str.upper,
    "length": len,
    "count": len,
}
_DICT_ATTRIBUTES = frozenset(dir(dict))
# The engines give these different meanings, unless the caller's variables have them.
BUILT_IN_NAMES = _DICT_ATTRIBUTES.union(jinja2.defaults.DEFAULT_NAMESPACE)
_SPECIAL_NAMES = {"self", "super", "caller", "varargs", "kwargs", "loop"}
_PYTHON_ONLY_BLANK = re.compile("[\x1c-\x1f]")
_RARE_ESCAPE = re.compile(r"""\\[^nt'"\\]""")
_RAW = re.compile(r"{%[-+]?\s*+raw")
_INTEGERS = range(-(2**62), 2**62)


class Survey(NamedTuple):
    """What one template does."""

    agrees: bool = True
    reads: frozenset[str] = frozenset()
    # The templates that it refers to. None stands for a name that is computed.
    includes: frozenset[str | None] = frozenset()
    imports: frozenset[str | None] = frozenset()
    parents: frozenset[str | None] = frozenset()
    defines: bool = False  # any variable, macro or block
    is_closed: bool = True  # it has only macros, which read no variable of the caller's
    is_random: bool = False


def is_simple(variable: Any) -> bool:
    """Floats, tuples and lone surrogates are not simple: the engines print some differently."""
    values = [variable]
    for value in values:
        kind = type(value)
        if kind is str:
            if not (value.isascii() or _has_no_surrogate(value)):
                return False
        elif kind is dict or kind is list:
            values += value
            if kind is dict:
                values += value.values()
            if len(values) > limits.DATA_ITEMS:  # it may contain itself
                return False
        elif not (kind is bool or value is None or (kind is int and value in _INTEGERS)):
            return False
    return True


def _has_no_surrogate(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def all_agree(surveys: dict[str, Survey]) -> bool:
    """In MiniJinja an included file shares its includer's names, and an imported one sees them."""
    known: dict[Any, Survey] = surveys
    return all(
        each.agrees
        and all(name in known and not known[name].defines for name in each.includes)
        and all(name in known and known[name].is_closed for name in each.imports)
        and all(name in known for name in each.parents)
        for each in surveys.values()
    )


def survey(environment: jinja2.Environment, source: str) -> Survey:
    try:
        return _survey(environment.parse(source), _is_read_alike(environment, source))
    except (jinja2.TemplateSyntaxError, RecursionError):  # a render that gets there will say so
        return Survey(agrees=False)


def _survey(tree: nodes.Template, is_read_alike: bool) -> Survey:
    every = list(tree.find_all(nodes.Node))

    def of_kind(*kinds: type) -> list[Any]:
        return [node for node in every if isinstance(node, kinds)]

    def referred(*kinds: type) -> frozenset[str | None]:
        targets = (node.template for node in of_kind(*kinds))
        return frozenset(each.value if isinstance(each, nodes.Const) else None for each in targets)

    imports, parents = referred(nodes.Import, nodes.FromImport), referred(nodes.Extends)
    reads = frozenset(node.name for node in of_kind(nodes.Name) if node.ctx == "load")
    words = {node.name for node in of_kind(nodes.Filter)} | {n.value for n in of_kind(nodes.Const)}
    agrees = is_read_alike and _Rules(tree, bool(parents)).allow()
    only_macros = all(isinstance(node, nodes.Macro) or _is_text(node) for node in tree.body)
    includes = referred(nodes.Include)
    return Survey(
        agrees,
        reads,
        includes,
        imports,
        parents,
        defines=bool(imports or parents or of_kind(nodes.Assign, nodes.Macro, nodes.Block)),
        is_closed=agrees and only_macros and not (includes or meta.find_undeclared_variables(tree)),
        is_random="random" in words or "lipsum" in reads,
    )


def _is_text(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Output) and all(
        isinstance(part, nodes.TemplateData) for part in node.nodes
    )


def _is_read_alike(environment: jinja2.Environment, source: str) -> bool:
    if environment.trim_blocks and _RAW.search(source):  # Jinja2 does not trim after that tag
        return False
    tokens = environment.lex(source) if "\\" in source else ()
    strings = (text for _, kind, text in tokens if kind == "string")
    return not (_PYTHON_ONLY_BLANK.search(source) or any(map(_RARE_ESCAPE.search, strings)))


class _Rules:
    """Goes through one template in the order of its text."""

    def __init__(self, tree: nodes.Template, is_child: bool) -> None:
        self._tree = tree
        self._is_child = is_child
        self._read: set[str] = set()
        self._macros: set[str] = set()  # and imported modules
        self._set: set[str] = set()
        self._inside: list[type] = []

    def allow(self) -> bool:
        return self._statements(self._tree.body) and not self._macros & (self._read | self._set)

    def _statements(self, body: list[nodes.Node], inside: type | None = None) -> bool:
        self._inside += [inside] if inside else []
        allowed = all(map(self._statement, body))
        if inside:
            self._inside.pop()
        return allowed

    def _statement(self, node: nodes.Node) -> bool:
        at_top = not self._inside
        match node:
            case nodes.Output():
                return all(map(self._value, node.nodes))
            case nodes.If():
                branches = [*node.body, *node.elif_, *node.else_]
                return self._value(node.test) and self._statements(branches, nodes.If)
            case nodes.For(recursive=False, test=None):
                return (
                    self._items(node.iter)
                    and self._binds(node.target)
                    and self._statements(node.body, nodes.For)
                    and all(map(_is_text, node.else_))
                )
            case nodes.Assign(target=nodes.Name(name=name)):
                # Jinja2 hides the caller's variable from the start of the scope that sets it.
                is_first_use = name not in self._read or name in self._set
                self._set.add(name)
                return is_first_use and self._binds(node.target) and self._value(node.node)
            case nodes.Include(with_context=True):
                return not self._is_child or nodes.Block in self._inside
            case nodes.Extends():
                return at_top and next(n for n in self._tree.body if not _is_text(n)) is node
            case nodes.Block(scoped=False, required=False):
                return set(self._inside) <= {nodes.Block} and self._statements(
                    node.body, nodes.Block
                )
            case nodes.Macro(defaults=[]):
                self._macros.add(node.name)
                is_plain = at_top and all(map(self._binds, node.args))
                return is_plain and self._statements(node.body, nodes.Macro)
            case nodes.Import():
                self._macros.add(node.target)
                return at_top
            case nodes.FromImport():
                self._macros.update(n if isinstance(n, str) else n[1] for n in node.names)
                return at_top
        return False

    def _binds(self, target: nodes.Node) -> bool:
        names = target.items if isinstance(target, nodes.Tuple) else [target]
        return all(isinstance(n, nodes.Name) and n.name not in _SPECIAL_NAMES for n in names)

    def _items(self, node: nodes.Node | None) -> bool:
        """An expression that is gone through, and never printed."""
        match node:
            case nodes.Call(node=nodes.Getattr(attr="items" | "keys" | "values") as view):
                return _has_only_positions(node, 0) and self._value(view.node)
            case nodes.List() | nodes.Tuple():
                return all(isinstance(n, nodes.Const) and self._value(n) for n in node.items)
            case nodes.Filter(name="list"):
                return _has_only_positions(node, 0) and self._items(node.node)
        return self._value(node)

    def _number(self, node: nodes.Node) -> bool:
        """MiniJinja orders and adds values of any types, where Python refuses to."""
        match node:
            case nodes.Const(value=value):
                return type(value) is int and abs(value) < 2**32
            case nodes.Filter(name="length" | "count"):
                return _has_only_positions(node, 0) and self._items(node.node)
            case nodes.Getattr(node=nodes.Name(name="loop"), attr=attr):
                # Not those that need the length, which MiniJinja does not know of a string.
                return attr in ("index", "index0") and nodes.For in self._inside
            case nodes.Add() | nodes.Sub():
                return self._number(node.left) and self._number(node.right)
        return False

    def _value(self, node: nodes.Node | None) -> bool:
        match node:
            case nodes.TemplateData() | nodes.Const(value=str() | bool() | None):
                return True
            case nodes.Name(name=name):
                self._read.add(name)
                return name not in _SPECIAL_NAMES
            case nodes.Getattr(node=nodes.Name(name="loop"), attr="first"):
                return nodes.For in self._inside
            case (
                nodes.Getattr(node=nodes.Name(name="loop")) | nodes.Filter(name="length" | "count")
            ):
                return self._number(node)
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
                return key not in _DICT_ATTRIBUTES and key[:2] != "__" and self._value(node.node)
            case nodes.Getitem(node=nodes.Name() | nodes.Getattr() | nodes.Getitem()):
                return self._number(node.arg) and self._value(node.node)
            case nodes.And() | nodes.Or() | nodes.Not() | nodes.Concat() | nodes.CondExpr():
                return all(map(self._value, node.iter_child_nodes()))
            case nodes.Compare(ops=[nodes.Operand(op=operator, expr=right)]):
                return self._comparison(node.expr, operator, right)
            case nodes.Test(name="defined" | "undefined" | "none" | "string" | "mapping"):
                return _has_only_positions(node, 0) and self._value(node.node)
            case nodes.Filter(name="default" | "d"):
                return _has_only_positions(node, 2) and all(
                    map(self._value, node.iter_child_nodes())
                )
            case nodes.Filter(name="join", args=[] | [nodes.Const(value=str())]):
                has_pairs = any(part.attr == "items" for part in node.find_all(nodes.Getattr))
                return not has_pairs and _has_only_positions(node, 1) and self._items(node.node)
            case nodes.Filter(name=name) if name in PYTHON_FILTERS:
                return _has_only_positions(node, 0) and self._value(node.node)
            case nodes.Call(node=nodes.Name(name="super")):
                return _has_only_positions(node, 0) and self._inside[:1] == [nodes.Block]
            case nodes.Call(node=nodes.Name(name=name) | nodes.Getattr(node=nodes.Name(name=name))):
                is_macro = name in self._macros and _has_only_positions(node, len(node.args))
                return is_macro and all(map(self._value, node.args))
        return node is not None and self._number(node)

    def _comparison(self, left: nodes.Node, operator: str, right: nodes.Node) -> bool:
        if operator in ("eq", "ne"):
            return self._value(left) and self._value(right)
        if operator in ("in", "notin"):
            is_text = isinstance(left, nodes.Const) and isinstance(left.value, str)
            is_listed = isinstance(right, nodes.List | nodes.Tuple)
            return (is_text or is_listed) and self._value(left) and self._items(right)
        return self._number(left) and self._number(right)


def _has_only_positions(call: nodes.Call | nodes.Filter | nodes.Test, most: int) -> bool:
    return len(call.args) <= most and not (call.kwargs or call.dyn_args or call.dyn_kwargs)
