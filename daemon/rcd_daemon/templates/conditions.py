"""What a condition reads, and whether it holds."""

import ast
import operator
import re
import threading
from collections.abc import Callable, Sized
from functools import lru_cache
from typing import Any, NamedTuple

import simpleeval

from rcd_protocol import limits, values
from rcd_protocol.errors import LimitExceeded, RcdError, TemplateError
from rcd_protocol.plan import TRUTH, VALUE, Observation

_RANDOM_FUNCTIONS = ("rand", "randint")
# simpleeval bounds its operators, but these methods can make gigabytes of a few characters.
_PADDING_METHODS = ("center", "ljust", "rjust", "zfill", "to_bytes")
_REPEATING_METHODS = ("expandtabs", "join", "replace", "translate")
_WIDE_FORMAT = re.compile(r"\d{5}|\*")
_WORK_CHARACTERS = 4 * limits.RENDERED_CHARACTERS  # that one file's conditions may produce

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


class Evaluator(simpleeval.SimpleEval):  # type: ignore[misc]
    """Evaluates one file's conditions, over what the client observed of its variables."""

    def __init__(self, observed: Callable[[str, str], Observation]) -> None:
        super().__init__(names=self._variable)
        self.operators |= {ast.Pow: _power, ast.Mult: _product, ast.Mod: _modulo}
        self._observed = observed
        self._work = 0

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
        return values.unpack_exact(seen, stand_in) if isinstance(seen, bytes) else seen

    def _eval(self, node: ast.AST) -> Any:
        result = super()._eval(node)
        self._work += _length(result)
        _limit(self._work, _WORK_CHARACTERS)
        return result

    def _eval_attribute(self, node: ast.Attribute) -> Any:
        method = super()._eval_attribute(node)
        if node.attr not in _PADDING_METHODS + _REPEATING_METHODS or not callable(method):
            return method

        def bounded(*args: Any, **kwargs: Any) -> Any:
            growth = max(map(_growth, (*args, *kwargs.values())), default=8)
            repeats = _length(getattr(method, "__self__", args and args[0]))
            _limit(growth * (repeats if node.attr in _REPEATING_METHODS else 1), _WORK_CHARACTERS)
            return method(*args, **kwargs)

        return bounded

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


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        _check_format(repr(left))
    return operator.mod(left, right)
