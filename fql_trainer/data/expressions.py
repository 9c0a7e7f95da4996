"""Arithmetic over a log's columns. An expression is parsed, and only the operations listed here are ever applied."""

import ast
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fql_trainer.data.names import switches_off_or_on
from fql_trainer.support.errors import UserError, did_you_mean

LONGEST = 2_000
DEEPEST = 200
OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.Invert: np.logical_not, ast.Not: np.logical_not},
}
COMPARISONS = {
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
#: Each with the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    **{name: (getattr(np, name), 1, 1) for name in ("abs", "sqrt", "exp", "log")},
    "min": (lambda *values: functools.reduce(np.minimum, values), 2, LONGEST),
    "max": (lambda *values: functools.reduce(np.maximum, values), 2, LONGEST),
    "clip": (np.clip, 3, 3),
    "where": (np.where, 3, 3),
}
SYNTAX = f"numbers, columns, + - * / **, comparisons, and, or, not, {', '.join(FUNCTIONS)} and next(COLUMN)"


class Values(NamedTuple):
    """A column as [rows, width]. If it holds text, its numbers count into `labels`."""

    numbers: np.ndarray
    labels: tuple[str, ...] = ()


class Expression:
    """
    >>> room = Values(np.array([[20.0], [23.0]]))
    >>> cost = Expression("dataset.reward", "-abs(Room - 21) - 10 * (Room > 22)")
    >>> cost.names, cost.evaluate(lambda name, later: room).tolist()
    (['Room'], [-1.0, -12.0])
    """

    def __init__(self, key: str, text: str) -> None:
        self._key, self.text = key, text
        #: The columns that it reads, as it spells them.
        self.names: list[str] = []
        if len(text) > LONGEST:
            raise UserError(f"{key} is longer than {LONGEST:,} characters. Compute it in a column of the data.")
        try:
            self._tree = ast.parse(_as_python(text), mode="eval").body
            if _depth(self._tree) > DEEPEST:
                raise self._error(f"it is more than {DEEPEST} operations deep. Compute it in a column of the data")
            self._check(self._tree)
        except UserError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error(
                "it is not an expression. Write a column without its unit, and with _ for a space, as in "
                "-Energy*Price-abs(Room_temperature-21)"
            ) from None

    @property
    def is_a_condition(self) -> bool:
        operator = getattr(self._tree, "op", None)
        return isinstance(self._tree, ast.Compare | ast.BoolOp) or isinstance(operator, ast.Not | ast.Invert)

    def evaluate(self, column: Callable[[str, bool], Values]) -> np.ndarray:
        """`column` gives the values of a name, or those of the next step. The result has one number for each row."""

        def read(node: ast.expr, later: bool = False) -> Values:
            whole = node.value if isinstance(node, ast.Subscript) else node
            if isinstance(whole, ast.Call):
                values = read(whole.args[0], later=True)
            else:
                values = column(ast.unparse(whole), later)
            if whole is node:
                return values
            index, width = ast.literal_eval(node.slice), values.numbers.shape[1]  # type: ignore[attr-defined]
            if not -width <= index < width:
                raise self._error(f"{ast.unparse(whole)} has only {width} numbers in each row. Count them from 0")
            return Values(values.numbers[:, [index]], values.labels)

        def numbers(node: ast.expr) -> np.ndarray:
            values, name = read(node), ast.unparse(node)
            if values.numbers.shape[1] > 1:
                raise self._error(
                    f"{name} has {values.numbers.shape[1]} numbers in each row. Pick one, as in {name}[0]"
                )
            if values.labels and not switches_off_or_on(values.labels):
                raise self._error(f'{name} holds text. Compare it with a label, as in ({name}=="{values.labels[0]}")')
            return values.numbers[:, 0].astype(np.float64)

        def compare(node: ast.Compare) -> Any:
            sides = [node.left, *node.comparators]
            if isinstance(node.left, ast.UnaryOp) and isinstance(node.left.op, ast.Invert) and is_a_quantity(node.left):
                raise self._error("~ would apply before the comparison. Put the comparison in brackets, as in ~(A>1)")
            if any(map(_is_text, sides)):
                label, other = sorted(sides, key=_is_text, reverse=True)
                values = read(other)
                return COMPARISONS[type(node.ops[0])](values.numbers[:, 0], self._code(label, other, values))
            pairs = itertools.pairwise(map(value, sides))
            results = (COMPARISONS[type(op)](*pair) for op, pair in zip(node.ops, pairs, strict=True))
            return functools.reduce(np.logical_and, results)

        def is_a_quantity(node: ast.UnaryOp) -> bool:
            return not np.isin(np.nan_to_num(value(node.operand)), (0, 1)).all()

        def logic(node: ast.BoolOp) -> Any:
            if any(isinstance(side, ast.Constant) for side in node.values):
                raise self._error(
                    "each side of & or | must be a condition, as in Mode==1 | Mode==2. To test a bit of a status "
                    "word, write Status//4%2"
                )
            return functools.reduce(
                np.logical_and if isinstance(node.op, ast.And) else np.logical_or, map(value, node.values)
            )

        def value(node: ast.expr) -> np.ndarray:
            """A comparison counts as 0 or 1. Floats also keep a power from growing without bound."""
            match node:
                case ast.Constant():
                    result: Any = node.value
                case ast.BinOp():
                    result = OPERATORS[type(node.op)](value(node.left), value(node.right))
                case ast.UnaryOp():
                    result = OPERATORS[type(node.op)](value(node.operand))
                case ast.Call(func=ast.Name(id=name)) if name != "next":
                    result = FUNCTIONS[name][0](*map(value, node.args))
                case ast.Compare():
                    result = compare(node)
                case ast.BoolOp():
                    result = logic(node)
                case _:
                    result = numbers(node)
            return np.asarray(result, np.float64)

        with np.errstate(all="ignore"):
            return value(self._tree)

    def _code(self, label: ast.expr, other: ast.expr, values: Values) -> int:
        text, labels = ast.literal_eval(label), [label.casefold() for label in values.labels]
        if text.casefold() not in labels:
            held = ", ".join(values.labels[:20]) or "numbers"
            raise self._error(f"{ast.unparse(other)} never holds {text!r}. It holds {held}")
        return labels.index(text.casefold())

    def _check(self, node: ast.expr) -> None:
        """Refuses what is not listed before any data is read, and collects the names."""
        inner: list[ast.expr] = []
        match node:
            case ast.Constant(value=int() | float()) if abs(node.value) < 1e300:  # type: ignore[arg-type]
                pass
            case ast.BinOp() if type(node.op) in OPERATORS:
                inner = [node.left, node.right]
            case ast.UnaryOp() if type(node.op) in OPERATORS:
                inner = [node.operand]
            case ast.BoolOp():
                inner = node.values
            case ast.Compare(ops=[ast.Eq() | ast.NotEq()]) if _is_text(node.left) != _is_text(node.comparators[0]):
                self._check_column(node.comparators[0] if _is_text(node.left) else node.left)
            case ast.Compare() if all(type(op) in COMPARISONS for op in node.ops):
                inner = [node.left, *node.comparators]
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name != "next":
                if name not in FUNCTIONS:
                    raise self._error(
                        f"there is no function {name}.{did_you_mean(name, FUNCTIONS)} It may use {SYNTAX}"
                    )
                _, fewest, most = FUNCTIONS[name]
                if not fewest <= len(node.args) <= most:
                    raise self._error(f"{name} takes {fewest}{' or more' if most > fewest else ''} arguments")
                inner = node.args
            case _:
                self._check_column(node)
        for each in inner:
            self._check(each)

    def _check_column(self, node: ast.expr, later: bool = False, indexed: bool = False) -> None:
        match node:
            case ast.Subscript() if not indexed and ast.unparse(node.slice).lstrip("-").isdecimal():
                self._check_column(node.value, later, indexed=True)
            case ast.Call(func=ast.Name(id="next"), args=[inner], keywords=[]) if not later:
                self._check_column(inner, True, indexed)
            case ast.Name() | ast.Attribute() if all(map(str.isidentifier, ast.unparse(node).split("."))):
                self.names = list(dict.fromkeys([*self.names, ast.unparse(node)]))
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Name()):
                raise self._error(f"a column is named without its unit. Write only {name}")
            case _:
                raise self._error(f"{ast.unparse(node)[:60]} is not allowed. It may use {SYNTAX}")

    def _error(self, cause: str) -> UserError:
        return UserError(f"{self._key} cannot be {self.text!r}: {cause}.")


def _as_python(text: str) -> str:
    """As in pandas' `query`, & and | bind less tightly than a comparison.

    >>> _as_python("Room>=17&Mode=='a|b'")
    "Room>=17 and Mode=='a|b'"
    """
    words = {"&": " and ", "|": " or ", "−": "-"}
    return re.sub(r"""'[^']*'|"[^"]*"|[&|−]""", lambda found: words.get(found[0], found[0]), text).strip()


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth
