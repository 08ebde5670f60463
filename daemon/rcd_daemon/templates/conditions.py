"""What a condition reads, and whether it holds."""

import ast
import operator
import re
import threading
from collections.abc import Callable, Iterable, Sized
from functools import lru_cache
from types import BuiltinMethodType, MethodDescriptorType
from typing import Any, NamedTuple

import simpleeval

from rcd_daemon.formats.request import read_values
from rcd_protocol import limits, values
from rcd_protocol.errors import LimitExceeded, RcdError, TemplateError
from rcd_protocol.plan import TRUTH, VALUE, Observation

_RANDOM_FUNCTIONS = ("rand", "randint")
# simpleeval bounds its operators, but these methods can make gigabytes of a few characters, or take
# as long as the product of two lengths.
_PADDING_METHODS = ("center", "ljust", "rjust", "zfill", "to_bytes")
_PRODUCT_METHODS = (
    *("expandtabs", "join", "replace", "translate"),
    *("lstrip", "rstrip", "strip", "rfind", "rindex", "rpartition", "rsplit"),
)
_SPLITTING_METHODS = ("fromkeys", "rsplit", "split", "splitlines")
_SLOW_CODECS = re.compile("puny|idna", re.IGNORECASE)  # both are quadratic
_WIDE_FORMAT = re.compile(r"\d{5}|\*")

# Work is counted in characters.
_WORK = 4 * limits.RENDERED_CHARACTERS  # of all the conditions in one render
_OBJECT_WORK = 64
_BIT_WORK = 16

_parsing = threading.Lock()  # before Python 3.12, two threads in ast.parse corrupt its depth count


class Condition(NamedTuple):
    tree: ast.AST | None  # None if it does not parse
    reads: dict[str, str]  # TRUTH or VALUE, by variable
    looks_inside: bool  # it can tell an object from the scalar that it derives from
    is_random: bool


@lru_cache(maxsize=256)
def analyse(expression: str) -> Condition:
    try:
        with _parsing:
            tree = simpleeval.SimpleEval.parse(expression)
    except (SyntaxError, ValueError, RecursionError, MemoryError, simpleeval.InvalidExpression):
        return Condition(None, {}, looks_inside=False, is_random=False)
    reads: dict[str, str] = {}
    looks_inside = is_random = False
    pending = [(tree, True)]
    while pending:
        node, only_tested = pending.pop()
        children = list(ast.iter_child_nodes(node))
        looks_inside |= isinstance(node, ast.Attribute | ast.Call | ast.JoinedStr | ast.Mod)
        match node:
            case ast.Name(id=name):
                reads[name] = TRUTH if only_tested and reads.get(name) != VALUE else VALUE
            case ast.Call(func=ast.Name(id=name)):  # a function's name is never a variable
                is_random |= name in _RANDOM_FUNCTIONS
                pending += ((child, False) for child in children[1:])
            case ast.UnaryOp(op=ast.Not()):
                pending.append((node.operand, True))
            case ast.IfExp():
                pending += (node.test, True), (node.body, only_tested), (node.orelse, only_tested)
            case _:
                passes_on = only_tested and isinstance(node, ast.Expr | ast.BoolOp)
                pending += ((child, passes_on) for child in children)
    return Condition(tree, reads, looks_inside, is_random)


class Budget:
    """The work that one render's conditions may still do."""

    def __init__(self, on_work: Callable[[], None]) -> None:
        self._left = _WORK
        self._on_work = on_work

    def spend(self, work: int) -> None:
        self._left -= max(work, 0)
        _limit(0, self._left)
        self._on_work()


class Evaluator(simpleeval.SimpleEval):  # type: ignore[misc]
    """Evaluates one file's conditions, over what the client observed of its variables."""

    def __init__(self, observed: Callable[[str, str], Observation], budget: Budget) -> None:
        super().__init__(names=self._variable)
        self.operators |= {ast.Pow: _power, ast.Mult: _product, ast.Mod: self._modulo}
        self._observed = observed
        self._spend = budget.spend

    def holds(self, expression: str) -> bool | None:
        """None if the condition cannot be evaluated, in which case the language leaves it be."""
        self._condition = analyse(expression)
        if self._condition.tree is None:
            return None
        try:
            return bool(self.eval(expression, self._condition.tree))
        except RcdError:
            raise
        except Exception:
            return None

    def _variable(self, node: ast.Name) -> object:
        def stand_in(foreign: values.Foreign) -> object:
            if foreign.scalar is None or self._condition.looks_inside:
                raise TemplateError(
                    f"the condition {self.expr!r} looks into {node.id}, which holds a "
                    f"{foreign.kind}; pass plain data, or only test whether it is true"
                )
            return foreign.scalar

        seen = self._observed(node.id, self._condition.reads[node.id])
        if seen is None:
            raise simpleeval.NameNotDefined(node.id, self.expr)
        if not isinstance(seen, bytes):
            return seen
        self._spend(len(seen))
        return read_values(seen, stand_in)

    def _check_disallowed_items(self, item: object) -> None:
        """simpleeval calls this with the result of each step, and with everything inside that."""
        bits = item.bit_length() if isinstance(item, int) else 0
        _limit(bits, limits.CONDITION_BITS)
        self._spend(_OBJECT_WORK + _length(item) + _BIT_WORK * max(bits - 64, 0))
        if isinstance(item, dict):
            for key in item:
                self._check_disallowed_items(key)
        super()._check_disallowed_items(item)

    def _eval_attribute(self, node: ast.Attribute) -> Any:
        method, name = super()._eval_attribute(node), node.attr
        if not isinstance(method, BuiltinMethodType | MethodDescriptorType):
            return method

        def bounded(*args: Any, **kwargs: Any) -> Any:
            given = [*args, *kwargs.values()]
            owner = getattr(method, "__self__", str)
            # As in `str.strip(text)`, or `dict.fromkeys(keys)`.
            size = _length(given.pop(0) if isinstance(owner, type) and given else owner)
            growth = max(map(_growth, given), default=8 if name == "expandtabs" else 1)
            if name in _PADDING_METHODS:
                self._spend(growth)
            if name in _PRODUCT_METHODS:
                self._spend(growth * size)
            if name in _SPLITTING_METHODS:
                self._spend(size * _OBJECT_WORK // 4)
            if name in ("encode", "decode"):
                _check_codec(given)
            return method(*args, **kwargs)

        return bounded

    def _eval_call(self, node: ast.Call) -> Any:
        is_str = isinstance(node.func, ast.Name) and node.func.id == "str"
        if is_str and len(node.args) + len(node.keywords) > 1:  # it decodes
            _check_codec(map(self._eval, (*node.args[1:], *(k.value for k in node.keywords))))
        return super()._eval_call(node)

    def _modulo(self, left: Any, right: Any) -> Any:
        if isinstance(left, str | bytes):
            form = repr(left)
            _check_format(form)
            # A field may be 9,999 wide, and with a mapping every field may name its largest value.
            field = 10_000 + (len(repr(right)) if isinstance(right, dict) else 0)
            self._spend(form.count("%") * field)
        return operator.mod(left, right)

    def _eval_formattedvalue(self, node: ast.FormattedValue) -> Any:
        if node.format_spec:
            _check_format(self._eval(node.format_spec))
        return super()._eval_formattedvalue(node)


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sized) and not isinstance(value, type) else 1


def _growth(argument: object) -> int:
    if isinstance(argument, dict):
        return max(len(argument), *map(_length, argument.values()), 1)
    return argument if isinstance(argument, int) else _length(argument)


def _limit(amount: int, most: int) -> None:
    if amount > most:
        raise LimitExceeded("a condition computes too large a value")


def _check_format(spec: str) -> None:
    if _WIDE_FORMAT.search(spec):
        raise LimitExceeded("a condition formats too wide a field")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        _limit((base.bit_length() - 1) * exponent, limits.CONDITION_BITS)
    return simpleeval.safe_power(base, exponent)


def _product(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _limit(left.bit_length() + right.bit_length(), limits.CONDITION_BITS)
    return simpleeval.safe_mult(left, right)


def _check_codec(arguments: Iterable[object]) -> None:
    if any(isinstance(each, str) and _SLOW_CODECS.search(each) for each in arguments):
        raise LimitExceeded("a condition uses too slow a codec")
