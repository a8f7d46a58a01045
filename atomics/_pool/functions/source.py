"""What a module's source says about its functions, and which globals a function's code uses."""

from __future__ import annotations

import ast
import dis
import marshal
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import NamedTuple

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_COMPREHENSIONS = re.compile(r"(\.<locals>)?\.?<(listcomp|setcomp|dictcomp|genexpr)>")
_MOST_REMEMBERED = 1024


class Code(NamedTuple):
    code: CodeType
    marshalled: bytes
    # The globals that it reads. It needs no value for one that it only assigns.
    reads: tuple[str, ...]
    uses: tuple[str, ...]
    names: frozenset[str]


_codes: dict[int, Code] = {}


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def examine(code: CodeType) -> Code:
    if (known := _codes.get(id(code))) is None:
        steps = [step for each in _with_inner(code) for step in dis.get_instructions(each)]
        named = [each for each in steps if each.opcode in dis.hasname]
        steps = [each for each in named if "GLOBAL" in each.opname or each.opname == "LOAD_NAME"]
        reads = tuple({each.argval for each in steps if each.opname != "STORE_GLOBAL"})
        if any(each.opname == "IMPORT_NAME" for each in named):
            reads += ("__package__",)  # The import may be relative.
        uses, names = tuple({each.argval for each in steps}), frozenset(e.argval for e in named)
        if len(_codes) >= _MOST_REMEMBERED:
            _codes.clear()
        known = _codes[id(code)] = Code(code, marshal.dumps(code), reads, uses, names)
    return known


def parse(path: object) -> ast.Module | None:
    """None if there is no such source, as in a notebook or a frozen program."""
    try:
        return ast.parse(Path(str(path)).read_bytes(), str(path))
    except (FileNotFoundError, NotADirectoryError, PermissionError, SyntaxError, ValueError):
        return None


def _bindings(node: ast.AST) -> Iterator[str]:
    """A global's name for each statement in here that may bind or delete it."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
        for each in ast.walk(node):
            yield from each.names if isinstance(each, ast.Global) else ()
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child)


def fixed_names(tree: ast.Module) -> set[str]:
    """The globals that every run binds, once and for all, and so mean the same in each."""
    bound = {each.name for each in tree.body if isinstance(each, _DEFINITIONS)}
    assignments = (each for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign))
    counts = Counter(_bindings(tree))
    return {name for name in bound.union(*map(_bindings, assignments)) if counts[name] == 1}


def guarded_classes(tree: ast.Module) -> set[str]:
    """The names of the classes that are defined under the main guard."""
    guards = (
        each.body
        for each in tree.body
        if isinstance(each, ast.If) and "__name__ == '__main__'" in ast.unparse(each.test)
    )
    nodes = (node for body in guards for statement in body for node in ast.walk(statement))
    return {node.name for node in nodes if isinstance(node, ast.ClassDef)}


def read_by_copies(tree: ast.Module, goes_by_name: Callable[[str], bool]) -> set[str]:
    """The globals that lambdas, closures and any other functions without a fixed name read."""
    fixed, found = {*filter(goes_by_name, fixed_names(tree))}, set[str]()
    for call in ast.walk(tree):  # The key of a sort is used on the spot.
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("sorted", "min", "max"):
            call.keywords = []
    _, *inner = _with_inner(compile(tree, "", "exec", dont_inherit=True))
    for code in inner:
        name = _COMPREHENSIONS.sub("", code.co_qualname)
        if name and ("<" in name or name.partition(".")[0] not in fixed):
            found.update(examine(code).reads)
    return found
