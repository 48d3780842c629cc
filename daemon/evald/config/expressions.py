"""Parses the expressions of computed fields, such as `amount * rate` or `max(category_scores)`.

An expression is written in a subset of Python, and its names are paths into the record. This module
refuses everything outside that subset when the config loads. What is left has no import, loop
without an end, power or access to a Python object's attributes, so it can reach only the record.

Parsing also finds the paths that an expression reads, which are called its *inputs*. The decoder
follows them like any other path, and decode/expressions.py computes the result from their values.
"""

import ast
import warnings
from dataclasses import dataclass
from functools import cache
from typing import cast

MAX_LENGTH = 2000
_MAX_DEPTH = 40

# decode/expressions.py implements these, and docs/reference/computed.md describes them.
NUMBER_FUNCTIONS = (
    *("abs", "exp", "float", "int", "log", "max", "mean", "min", "round", "sigmoid", "softmax"),
    "sum",
)
FUNCTIONS = (*NUMBER_FUNCTIONS, "all", "any", "argmax", "concat", "len", "majority")
TEXT_METHODS = (
    *("endswith", "lower", "removeprefix", "removesuffix", "replace", "rsplit", "split"),
    *("splitlines", "startswith", "strip", "upper"),
)
MAP_METHODS = ("get", "items", "keys", "values")

_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
# These nodes are allowed as they are. `_Rewriter` has a method for each of the other allowed ones.
_PLAIN_NODES = (
    *(ast.List, ast.Tuple, ast.Slice, ast.BoolOp, ast.Load, ast.Store),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.USub, ast.UAdd),
    *(ast.And, ast.Or, ast.Not, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
    *(ast.Eq, ast.NotEq, ast.Is, ast.IsNot),
)


@dataclass(frozen=True)
class Expression:
    """Holds a parsed expression.

    In `tree`, each input is a variable named `$` and its path. Methods, subscripts and tests of
    truth are calls of functions, so that the decoder defines what each does to a record's values.
    The filter of a comprehension is wrapped in `ast.Expr`, which marks it for the decoder.
    """

    tree: ast.expr
    inputs: tuple[str, ...]
    text_inputs: frozenset[str]  # The inputs that a text method is applied to.
    quoted_texts: frozenset[str]  # Its text constants, stripped and in lower case.
    has_arithmetic: bool


@cache
def parse_expression(text: str) -> Expression:
    """Parses an expression, or raises ValueError with the reason.

    >>> parse_expression("order.total * path('$message.rates')[currency]").inputs
    ('order.total', '$message.rates', 'currency')
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have {MAX_LENGTH:,} characters at most")
    try:
        # The parentheses let an expression span lines. Python warns of odd escapes in its text.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise ValueError(
            f"{text!r} is not an expression in Python's syntax. Write a path that is not a Python "
            "name as path('$message.a b')"
        ) from None
    rewriter = _Rewriter()
    tree = rewriter.visit(tree)
    if not rewriter.inputs:
        raise ValueError(f"{text!r} reads nothing from the record. Give a constant as `value`")
    inputs = tuple(dict.fromkeys(rewriter.inputs))
    text_inputs, quoted_texts = frozenset(rewriter.text_inputs), frozenset(rewriter.quoted_texts)
    return Expression(tree, inputs, text_inputs, quoted_texts, rewriter.has_arithmetic)


class _Rewriter(ast.NodeTransformer):
    """Rewrites a syntax tree into the form that `Expression` describes, and collects its inputs."""

    def __init__(self) -> None:
        self.inputs: list[str] = []
        self.text_inputs: set[str] = set()
        self.quoted_texts: set[str] = set()
        self.has_arithmetic = False
        self._variables: list[str] = []  # Those of the comprehensions around the current node.
        self._depth = 0

    def visit(self, node: ast.AST) -> ast.expr:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"an expression may nest {_MAX_DEPTH} levels deep at most")
        if (path := self._path_of(node)) is not None:
            self.inputs.append(path)
            result: ast.expr = ast.Name(f"${path}")
        else:
            result = super().visit(node)
        self._depth -= 1
        return result

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _PLAIN_NODES):
            advice = ". To join text, use concat()" if isinstance(node, ast.JoinedStr) else ""
            raise ValueError(f"an expression cannot use Python's {type(node).__name__}{advice}")
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str | int | float | None):
            raise ValueError("a constant in an expression must be text, a number, a flag or None")
        if isinstance(node.value, str):
            self.quoted_texts.add(node.value.strip().lower())
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self._variables else ast.Constant(_JSON_CONSTANTS[node.id])

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        if None in node.keys:
            raise ValueError("an expression cannot use Python's **")
        return super().generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _call("item", self.visit(node.value), ast.Constant(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return _call("item", self.visit(node.value), self.visit(node.slice))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.has_arithmetic = True
        return super().generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if (number := _integer(node)) is not None:
            return ast.Constant(number)
        self.has_arithmetic |= not isinstance(node.op, ast.Not)
        return super().generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test = _call("truth", self.visit(node.test))
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Makes every comparison with None an `is`, and every other `is` a test of equality."""
        super().generic_visit(node)
        for index, (operator, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
            is_none = isinstance(right, ast.Constant) and right.value is None
            if isinstance(operator, ast.Eq | ast.Is):
                node.ops[index] = ast.Is() if is_none else ast.Eq()
            elif isinstance(operator, ast.NotEq | ast.IsNot):
                node.ops[index] = ast.IsNot() if is_none else ast.NotEq()
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if node.keywords:
            raise ValueError("the arguments of a function in an expression cannot be named")
        match node.func:
            case ast.Name(id=name) if name in FUNCTIONS:
                self.has_arithmetic |= name in NUMBER_FUNCTIONS
                return _call(name, *map(self.visit, node.args))
            case ast.Attribute(value=receiver, attr=name) if name in MAP_METHODS:
                return _call(name, self.visit(receiver), *map(self.visit, node.args))
            case ast.Attribute(value=receiver, attr=name) if name in TEXT_METHODS:
                # Some of these take quadratic time if the record supplies their arguments too.
                if not all(isinstance(argument, ast.Constant) for argument in node.args):
                    raise ValueError(f"the arguments of .{name}() must be constants")
                if (path := self._path_of(receiver)) is not None:
                    self.text_inputs.add(path)
                return _call(name, self.visit(receiver), *map(self.visit, node.args))
        raise ValueError(
            f"an expression can call only path('...'), {', '.join(sorted(FUNCTIONS))}, and the "
            f"methods {', '.join(sorted(TEXT_METHODS + MAP_METHODS))}. Write a path that has a "
            "step such as .json() as path('body.json().score')"
        )

    def _visit_comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> ast.AST:
        outer_variables = list(self._variables)
        for loop in node.generators:
            loop.iter = _call("collection", self.visit(loop.iter))
            targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            if len(names) < len(targets):
                raise ValueError("`for` in an expression must be followed by one or more names")
            self._variables += names
            loop.ifs = [cast("ast.expr", ast.Expr(self.visit(test))) for test in loop.ifs]
        if isinstance(node, ast.DictComp):
            node.key, node.value = self.visit(node.key), self.visit(node.value)
        else:
            node.elt = self.visit(node.elt)
        self._variables = outer_variables
        return node

    visit_ListComp = visit_GeneratorExp = visit_DictComp = _visit_comprehension  # noqa: N815

    def _path_of(self, node: ast.AST) -> str | None:
        """Returns the path that a node spells, such as `a.b[0]`, or None if it is not just one."""
        steps = ""
        while isinstance(node, ast.Attribute | ast.Subscript):
            if (step := _step_of(node)) is None:
                return None
            steps = step + steps
            node = node.value
        match node:
            case ast.Name(id=name) if name not in self._variables and name not in _JSON_CONSTANTS:
                return name + steps
            case ast.Call(func=ast.Name(id="path"), args=[ast.Constant(value=str(path))]):
                return path + steps
        return None


def _step_of(node: ast.Attribute | ast.Subscript) -> str | None:
    """Returns an attribute or a subscript as the step of a path, or None if it is not constant."""
    if isinstance(node, ast.Attribute):
        return f".{node.attr}"
    if isinstance(node.slice, ast.Constant) and isinstance(key := node.slice.value, str):
        return f"['{key}']" if '"' in key else f'["{key}"]'
    index = _integer(node.slice)
    return None if index is None else f"[{index}]"


def _integer(node: ast.expr) -> int | None:
    """Returns the value of a literal integer, which may be negative, or else None."""
    match node:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return None


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])
