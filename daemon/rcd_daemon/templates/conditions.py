"""What a condition reads, and whether it holds."""

import ast
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import simpleeval

from rcd_daemon.formats.request import read_values
from rcd_protocol import limits, values
from rcd_protocol.errors import LimitExceeded, RcdError, TemplateError
from rcd_protocol.plan import TRUTH, VALUE, Observation

_RANDOM_FUNCTIONS = ("rand", "randint")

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
        self.operators |= {ast.Pow: _power}
        self._observed = observed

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
        return read_values(seen, stand_in) if isinstance(seen, bytes) else seen


def _power(base: Any, exponent: Any) -> Any:
    """simpleeval allows powers that take minutes."""
    are_whole = isinstance(base, int) and isinstance(exponent, int)
    if are_whole and (base.bit_length() - 1) * exponent > limits.CONDITION_BITS:
        raise LimitExceeded("a condition computes too large a power")
    return simpleeval.safe_power(base, exponent)
