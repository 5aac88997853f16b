"""Rewrites the Python that Triton's compiler and its interpreter read differently, so that both mean the same.

The compiler takes `a and b`, `not a` and `min(a, b)` element by element, where Python asks each block for one truth
value. It also makes a loop's counter a tensor.
"""

import ast
import builtins
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def install() -> None:
    # The interpreter copies its own globals into each kernel's module.
    for helper in (_gpuequiv_logical, _gpuequiv_not, _gpuequiv_extreme, _gpuequiv_counters):
        vars(interpreter)[helper.__name__] = helper
    interpreter.ASTTransformer.visit_Module = lambda own, tree: own.generic_visit(_AsCompiled().visit(tree))


class _AsCompiled(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_arguments, value) for value in node.values]
        return _call_of(_gpuequiv_logical, ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call_of(_gpuequiv_not, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("min", "max") and not node.keywords:
            return _call_of(_gpuequiv_extreme, node.func, *node.args)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if "static_range" not in ast.unparse(node.iter):
            node.iter = _call_of(_gpuequiv_counters, node.iter)
        return node


def _call_of(helper: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper.__name__, ast.Load()), list(arguments), [])


def _gpuequiv_logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """A constant may settle it, and the later operands are then never evaluated."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value if value.dtype == tl.int1 else value != 0)
        elif bool(value) != is_and:
            return value
    if not tensors:
        return value
    return functools.reduce(lambda left, right: left & right if is_and else left | right, tensors)


def _gpuequiv_not(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def _gpuequiv_extreme(function: Callable[..., Any], *values: Any) -> Any:
    if function not in (builtins.min, builtins.max) or not any(
        isinstance(each, tl.tensor) for each in values
    ):
        return function(*values)
    return functools.reduce(tl.minimum if function is builtins.min else tl.maximum, values)


def _gpuequiv_counters(steps: Iterable[Any]) -> Iterator[Any]:
    return map(tl.core.to_tensor, steps) if isinstance(steps, range) else iter(steps)
