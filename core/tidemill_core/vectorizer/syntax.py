"""Checks that a function's source is in the supported subset, and that it can alias no mutation.

The evaluator treats `items.append(x)` as `items = items + [x]`. That is exact only for an *owned*
variable: one that is bound to new objects, and to which nothing else refers while it is mutated.
"""

import ast
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePath
from types import CodeType

from tidemill_core.runtime.function_source import find_definition
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.purity import MUTATING_METHODS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

_DESCRIPTIONS_BY_UNSUPPORTED_NODE = {
    ast.While: "has a `while` loop",
    ast.With: "has a `with` statement",
    ast.Match: "has a `match` statement",
    ast.Delete: "has a `del` statement",
    ast.Global: "assigns a global variable",
    ast.Nonlocal: "assigns a nonlocal variable",
    ast.Import: "imports a module",
    ast.ImportFrom: "imports a module",
    ast.FunctionDef: "defines a function",
    ast.AsyncFunctionDef: "defines a function",
    ast.ClassDef: "defines a class",
    ast.TryStar: "has an `except*` clause",
}
# These return a new object, and keep no reference to a container that they are given.
_COPYING_FUNCTIONS = frozenset(
    {"len", "sum", "min", "max", "any", "all", "str", "bool", "sorted", "list", "tuple", "set"}
    | {"frozenset", "dict", "join", "dumps", "loads", "copy", "split", "findall", "groupdict"}
)


@dataclass(frozen=True)
class FunctionSyntax:
    filename: str
    line_number: int
    body: list[ast.stmt]
    is_generator: bool
    parameter_names: tuple[str, ...]
    local_names: frozenset[str]
    owned_names: frozenset[str]
    # Mutated variables that a caller can observe: parameters, and objects that are yielded.
    shared_mutations: dict[str, ast.AST]
    # `x += y` statements whose `x` may be an object that came from elsewhere.
    shared_augmentations: list[ast.AugAssign]

    @cached_property
    def _base_name(self) -> str:
        return PurePath(self.filename).name

    def format_location(self, node: ast.AST) -> str:
        return f"{self._base_name}:{getattr(node, 'lineno', self.line_number)}"


def walk_all(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (descendant for node in nodes for descendant in ast.walk(node))


def get_mutated_name(node: ast.AST) -> ast.expr | None:
    """Return the expression whose object `node` mutates, if it does."""
    match node:
        case ast.Attribute(target, _, ast.Store()) | ast.Subscript(target, _, ast.Store()):
            return target
        case ast.Call(ast.Attribute(target, method)) if method in MUTATING_METHODS:
            is_operator = isinstance(target, ast.Name) and target.id == "operator"
            return None if is_operator else target
    return None


def get_assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the function-level variables that `nodes` bind or mutate."""
    nodes = list(walk_all(nodes))
    inner_targets = set(walk_all(n.target for n in nodes if isinstance(n, ast.comprehension)))
    names = {node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name}
    for node in nodes:
        is_store = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        target = node if is_store and node not in inner_targets else get_mutated_name(node)
        if isinstance(target, ast.Name):
            names.add(target.id)
    return names


def find_lagged_assignments(loop: ast.For) -> dict[str, ast.expr]:
    """Return statements such as `previous = item`, which decide a variable in every iteration."""
    if any(isinstance(node, ast.Continue) for node in walk_all(loop.body)) or not _has_only_names(
        loop.target
    ):
        return {}
    target_names = get_assigned_names([loop.target])
    item_names = target_names - get_assigned_names(loop.body)
    values_by_name: dict[str, ast.expr] = {}
    for statement in loop.body:
        for name in get_assigned_names([statement]):
            values_by_name.pop(name, None)
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                pairs = list(zip(targets, values, strict=True))
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case _:
                continue
        if all(isinstance(t, ast.Name) and _has_only_names(value) for t, value in pairs):
            values_by_name |= {ast.unparse(target): value for target, value in pairs}
    return {
        name: value
        for name, value in values_by_name.items()
        if name not in target_names
        and item_names.issuperset(n.id for n in ast.walk(value) if isinstance(n, ast.Name))
    }


def _has_only_names(node: ast.expr) -> bool:
    return all(isinstance(n, ast.Name | ast.Tuple | ast.expr_context) for n in ast.walk(node))


@lru_cache(maxsize=256)
def parse_function(code: CodeType, filename: str) -> FunctionSyntax:
    """Raise `UnsupportedError` with the offending line unless the function is in the subset.

    `filename` is in the cache key because code objects from two files can compare equal.
    """
    location = f"{PurePath(filename).name}:{code.co_firstlineno}"
    if (definition := find_definition(code)) is None:
        raise UnsupportedError(f"{location} has no source code")
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise UnsupportedError(f"{location} takes *args or **kwargs")
    function = definition.function
    if isinstance(function, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(function.body), function.body)]
    else:
        body = function.body
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    checker = _SyntaxChecker(filename, body, parameter_names)
    return FunctionSyntax(
        filename=filename,
        line_number=code.co_firstlineno,
        body=body,
        is_generator=bool(code.co_flags & inspect.CO_GENERATOR),
        parameter_names=parameter_names,
        local_names=frozenset({*parameter_names, *get_assigned_names(body)}),
        owned_names=checker.check(),
        shared_mutations=checker.shared_mutations,
        shared_augmentations=checker.find_shared_augmentations(),
    )


class _SyntaxChecker:
    def __init__(self, filename: str, body: list[ast.stmt], parameters: tuple[str, ...]) -> None:
        self.shared_mutations: dict[str, ast.AST] = {}
        self._filename = filename
        self._parameter_names = parameters
        self._nodes = list(walk_all(body))
        self._parents = {c: node for node in self._nodes for c in ast.iter_child_nodes(node)}

    def check(self) -> frozenset[str]:
        """Return the owned variables."""
        for node in self._nodes:
            self._check_node(node)
        mutations: dict[str, list[ast.AST]] = {}
        for node in self._nodes:
            if (target := get_mutated_name(node)) is not None:
                if not isinstance(target, ast.Name):
                    self._reject(node, f"modifies {ast.unparse(target)}")
                else:
                    mutations.setdefault(target.id, []).append(node)
        for name, nodes in mutations.items():
            if not self._is_owned(name, nodes):
                self._reject(nodes[0], f"modifies {name}, to which other code may refer")
            if name in self._parameter_names or not self._is_owned(name, nodes, strict=True):
                self.shared_mutations[name] = nodes[0]
        # Only the types tell whether `+=` mutates, so the evaluator decides.
        augmented: dict[str, list[ast.AST]] = {}
        for node in self._nodes:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                augmented.setdefault(node.target.id, []).append(node)
        return frozenset(
            name
            for name, nodes in augmented.items()
            if name not in self._parameter_names and self._is_owned(name, nodes, strict=True)
        )

    def find_shared_augmentations(self) -> list[ast.AugAssign]:
        def may_be_shared(target: ast.expr) -> bool:
            if not isinstance(target, ast.Name):
                return True
            stores = (use for use in self._get_uses(target.id) if isinstance(use.ctx, ast.Store))
            return target.id in self._parameter_names or not all(
                isinstance(self._parents[store], ast.AugAssign) or self._binds_new(store)
                for store in stores
            )

        return [n for n in self._nodes if isinstance(n, ast.AugAssign) and may_be_shared(n.target)]

    def _reject(self, node: ast.AST, reason: str) -> None:
        line_number = getattr(node, "lineno", "")
        raise UnsupportedError(f"{PurePath(self._filename).name}:{line_number} {reason}")

    def _check_node(self, node: ast.AST) -> None:
        parent = self._parents.get(node)
        if description := _DESCRIPTIONS_BY_UNSUPPORTED_NODE.get(type(node)):
            self._reject(node, description)
        match node:
            case ast.Attribute(_, name) if name.startswith("__"):
                self._reject(node, f"uses the attribute {name}")
            case ast.Try(finalbody=[_, *_]):
                self._reject(node, "has a `finally` clause")
            case ast.Yield() | ast.YieldFrom() if not isinstance(parent, ast.Expr):
                self._reject(node, "uses the result of `yield`")
            case ast.Lambda() if not isinstance(parent, ast.Call | ast.keyword):
                self._reject(node, "stores a lambda")
            case ast.For(_, iterable, body):
                # A generator or a view would see what the body changes while it is consumed.
                nodes = list(ast.walk(iterable))
                is_lazy = any(isinstance(n, ast.GeneratorExp | ast.Lambda) for n in nodes)
                changed = get_assigned_names(body) if is_lazy else self._get_mutated_names(body)
                if changed & {n.id for n in nodes if isinstance(n, ast.Name)}:
                    self._reject(node, "changes a variable that its loop iterates over")

    @staticmethod
    def _get_mutated_names(body: list[ast.stmt]) -> set[str]:
        nodes = walk_all(body)
        targets = (n.target if isinstance(n, ast.AugAssign) else get_mutated_name(n) for n in nodes)
        return {target.id for target in targets if isinstance(target, ast.Name)}

    def _get_uses(self, name: str) -> list[ast.Name]:
        return [node for node in self._nodes if isinstance(node, ast.Name) and node.id == name]

    def _is_owned(self, name: str, mutations: list[ast.AST], strict: bool = False) -> bool:
        """With `strict`, yielding the variable before its last mutation counts as an alias."""
        uses = self._get_uses(name)
        stores = [use for use in uses if isinstance(use.ctx, ast.Store)]
        stores = [use for use in stores if not isinstance(self._parents[use], ast.AugAssign)]
        if not (stores or name in self._parameter_names) or not all(map(self._binds_new, stores)):
            return False
        bindings = list(map(self._get_statement, stores))
        last_line = max(self._get_last_line(mutation, bindings) for mutation in mutations)
        return not any(
            isinstance(use.ctx, ast.Load)
            and use.lineno <= last_line
            and self._creates_alias(use, strict)
            for use in uses
        )

    def _get_statement(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, ast.stmt) else self._get_statement(self._parents[node])

    def _binds_new(self, store: ast.Name) -> bool:
        """Whether `store` receives an object to which nothing else refers, or a constant."""
        match self._get_statement(store):
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if target is store:
                return _is_new_object(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if store in targets:
                has_stars = any(isinstance(item, ast.Starred) for item in targets + values)
                is_parallel = len(targets) == len(values) and not has_stars
                return is_parallel and _is_new_object(values[targets.index(store)])
            case ast.Assign(targets, ast.Constant()):
                return store in targets
        return False

    def _get_last_line(self, mutation: ast.AST, bindings: list[ast.AST]) -> int:
        """Return the last line after which `mutation` can run again on the same object."""
        last: ast.AST = mutation
        node: ast.AST | None = mutation
        while node := self._parents.get(node):  # type: ignore[arg-type]
            if isinstance(node, ast.For) and not any(
                binding in node.body and binding.lineno < mutation.lineno  # type: ignore[attr-defined]
                for binding in bindings
            ):
                last = node
        return int(last.end_lineno)  # type: ignore[attr-defined]

    def _creates_alias(self, use: ast.AST, strict: bool, is_nested: bool = False) -> bool:
        """`is_nested` is whether `use` is a container that has the variable's object in it."""
        match parent := self._parents[use]:
            case ast.Tuple() | ast.List() | ast.Dict():
                return self._creates_alias(parent, strict, is_nested=True)
            case ast.IfExp() | ast.BoolOp():
                return self._creates_alias(parent, strict, is_nested)
            case ast.Yield():
                return strict
            case ast.Return() | ast.Call(ast.Attribute(_, "write" | "dumps")):
                return False
            case _ if is_nested:
                return True
            case ast.Attribute(_, "keys" | "values" | "items"):
                return self._creates_alias(self._parents[parent], strict)
            case ast.Call(ast.Name("min" | "max"), [_, _, *_]):
                return True
            case ast.Call(ast.Name(function) | ast.Attribute(_, function)):
                return function not in _COPYING_FUNCTIONS
            case ast.comprehension():
                generator = self._parents[parent]
                return isinstance(generator, ast.GeneratorExp) and self._creates_alias(
                    generator, strict
                )
        return not isinstance(
            parent,
            ast.Attribute
            | ast.Subscript
            | ast.Compare
            | ast.UnaryOp
            | ast.BinOp
            | ast.FormattedValue
            | ast.If
            | ast.For
            | ast.YieldFrom,
        )


def _is_new_object(value: ast.expr | None) -> bool:
    match value:
        case ast.Call(ast.Name(function) | ast.Attribute(_, function)):
            is_class = function[0].isupper()
            return is_class or function in {"int", "float", *_COPYING_FUNCTIONS} - {
                "min",
                "max",
                "sum",
            }
    return isinstance(
        value, (ast.List, ast.Dict, ast.Set, ast.Constant, ast.BinOp, *COMPREHENSIONS)
    )
