"""Recompiles a per-record UDF as a loop over records, with the collector's `write` inlined.

    def tokenize(offset, line):             def tokenize(offset, line):
        for word in line.split():               for offset, line in records:
            yield word, 1                           for word in line.split():
                                                        key, value = word, 1
                                                        <the body of `write`>

That saves a call and a generator per record, and a tuple and two generator switches per pair.
The UDF's statements, their order and their line numbers are preserved.
"""

import ast
import builtins
import copy
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tidemill_core.runtime.function_source import find_definition
from tidemill_core.runtime.generator_check import can_return_value
from tidemill_core.runtime.pairs import UNPACK_PAIR_SOURCE, to_pair

# A `try` around a `yield` does not catch the collector's errors, and inlining must preserve that.
# They are deferred to the caller, which raises them.
_DEFER_ERROR_SOURCE = """
try:
    pass
except BaseException:
    deferred_errors.append(exception())
    return
"""


def mangle_name(name: str) -> str:
    """Return `name` as an invalid identifier, which cannot collide with a name in user code."""
    return f".{name}"


def unmangle_name(name: str) -> str:
    return name.removeprefix(".")


def mangle_names(statements: list[ast.stmt]) -> list[ast.stmt]:
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.Name):
            node.id = mangle_name(node.id)
    return statements


def copy_with_location(statements: list[ast.stmt], source_node: ast.AST) -> list[ast.stmt]:
    """Return a copy of `statements` with the source location of `source_node`."""
    statements = copy.deepcopy(statements)
    for node in ast.walk(ast.Module(statements, [])):
        ast.copy_location(node, source_node)
    return statements


class EmitInliner(ast.NodeTransformer):
    """Replaces each emitting statement with `write_body`, which reads `key` and `value`."""

    def __init__(self, write_body: list[ast.stmt], context: str | None, shares_frame: bool) -> None:
        self.has_inlined = False
        self._write_body = write_body
        self._context_name = context
        self._may_continue = shares_frame
        self._is_in_try = False

    def inline_emits(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        self.generic_visit(module := ast.Module(statements, []))
        return module.body

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | list[ast.stmt]:
        match node.value:
            case ast.Yield(ast.Tuple([key, value])):
                return self._inline_key_and_value(node, key, value)
            case ast.Call(
                ast.Attribute(ast.Name(self._context_name), "write"), [key, value], []
            ) if not self._is_in_try:
                return self._inline_key_and_value(node, key, value)
            case ast.Yield(ast.expr() as pair):
                return [ast.Assign([_make_store_name("pair")], pair), *self._inline_pair(node)]
            case ast.YieldFrom(pairs):
                return ast.copy_location(
                    ast.For(_make_store_name("pair"), pairs, self._inline_pair(node)), node
                )
        return node

    def _inline_key_and_value(
        self, node: ast.Expr, key: ast.expr, value: ast.expr
    ) -> list[ast.stmt]:
        if isinstance(key, ast.Starred) or isinstance(value, ast.Starred):
            return [node]
        self.has_inlined = True
        assignments = [
            ast.Assign([_make_store_name("key")], key),
            ast.Assign([_make_store_name("value")], value),
        ]
        return [*assignments, *self._copy_to_emit_site(self._write_body, node)]

    def _inline_pair(self, node: ast.Expr) -> list[ast.stmt]:
        self.has_inlined = True
        unpacking = mangle_names(ast.parse("\n".join(UNPACK_PAIR_SOURCE)).body)
        return self._copy_to_emit_site([*unpacking, *self._write_body], node)

    def _copy_to_emit_site(self, statements: list[ast.stmt], node: ast.Expr) -> list[ast.stmt]:
        if self._is_in_try:
            [try_statement] = mangle_names(ast.parse(_DEFER_ERROR_SOURCE).body)
            assert isinstance(try_statement, ast.Try)
            try_statement.body = statements
            statements = [try_statement]
        return copy_with_location(statements, node)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        is_next_record = self._may_continue and node.value is None
        return ast.copy_location(ast.Continue(), node) if is_next_record else node

    def _visit_loop(self, node: ast.AST) -> ast.AST:
        """Keep each `return` in `node`, because `continue` would not reach the record loop."""
        previous, self._may_continue = self._may_continue, False
        self.generic_visit(node)
        self._may_continue = previous
        return node

    def _visit_try(self, node: ast.AST) -> ast.AST:
        previous, self._is_in_try = self._is_in_try, True
        self._visit_loop(node)
        self._is_in_try = previous
        return node

    def _skip_node(self, node: Any) -> Any:
        return node

    visit_For = visit_While = _visit_loop
    visit_Try = _visit_try
    # A context manager would treat the deferring `return` as success, and `except*` forbids it.
    visit_With = visit_TryStar = _skip_node
    visit_FunctionDef = visit_AsyncFunctionDef = _skip_node


def _accelerate_json_calls(statements: list[ast.stmt]) -> None:
    """Make each `json.loads(text)` call `load_json`, if it is the standard function at the time."""
    for node in ast.walk(ast.Module(statements, [])):
        match node:
            case ast.Call(
                ast.Name("loads") | ast.Attribute(ast.Name("json"), "loads") as callee,
                [argument],
                [],
            ) if not isinstance(argument, ast.Starred):
                standard, faster = (ast.Name(mangle_name(n)) for n in ("json_loads", "load_json"))
                choice = ast.IfExp(ast.Compare(callee, [ast.Is()], [standard]), faster, callee)
                node.func = ast.copy_location(choice, callee)


def _make_store_name(name: str) -> ast.Name:
    return ast.Name(mangle_name(name), ast.Store())


type RecordLoop = Callable[[Iterator[tuple[Any, Any]]], None]

_DONE = object()
# A job may replace the module's attribute later.
_JSON_LOADS = json.loads
# Introspection would expose the injected names.
_INTROSPECTION = {"locals", "vars", "dir", "eval", "exec", "f_locals", "breakpoint"}


def compile_inlined_loop(target: object, write: Any, *extra_arguments: Any) -> RecordLoop | None:
    """Return a loop that runs `target(key, value, *extra_arguments)` and writes its pairs.

    Return None if inlining could change the behaviour of `target`.
    """
    bound = (target.__self__,) if isinstance(target, MethodType) else ()
    function = target.__func__ if isinstance(target, MethodType) else target
    if not isinstance(function, FunctionType):
        return None
    has_context = any(getattr(argument, "write", None) is write for argument in extra_arguments)
    original = function.__code__
    code = _compile_loop_code(
        original, original.co_filename, len(bound), has_context, write.__code__
    )
    if code is None:
        return None
    records = CellType()
    deferred_errors: list[BaseException] = []
    injected_values = {**vars(builtins), **write.__globals__, "to_pair": to_pair, "DONE": _DONE}
    injected_values |= {"deferred_errors": deferred_errors, "exception": sys.exception}
    if mangle_name("load_json") in code.co_freevars:
        # Importing msgspec would slow down the other small jobs.
        from tidemill_core.runtime.json_loading import load_json

        injected_values |= {"json_loads": _JSON_LOADS, "load_json": load_json}
    injected_cells = _get_closure_cells(write) | {"records": records}
    cells = _get_closure_cells(function) | {
        mangle_name(name): cell for name, cell in injected_cells.items()
    }
    closure = tuple(
        cells.get(n) or CellType(injected_values[unmangle_name(n)]) for n in code.co_freevars
    )
    loop = FunctionType(
        code, function.__globals__, None, function.__defaults__, closure, function.__kwdefaults__
    )
    resume = partial(loop, *bound, None, None, *extra_arguments)

    def run_loop(remaining: Iterator[tuple[Any, Any]]) -> None:
        records.cell_contents = remaining
        try:
            while resume() is not _DONE and not deferred_errors:
                pass  # The UDF returned early from one record.
            if deferred_errors:
                raise deferred_errors[0]
        except StopIteration as error:
            # As in PEP 479: an enclosing generator could mistake this for the end of its input.
            raise RuntimeError("The function raised StopIteration.") from error
        finally:
            del records.cell_contents

    return run_loop


def _get_closure_cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


@cache
def _get_write_body(write: CodeType) -> list[ast.stmt]:
    definition = find_definition(write)
    assert definition and isinstance(definition.function, ast.FunctionDef), (
        "The source of OutputCollector.write is missing or has been modified."
    )
    _nonlocal, _thread_check, *statements = definition.function.body
    return mangle_names(statements)


@cache
def _compile_loop_code(
    code: CodeType, filename: str, key_index: int, has_context: bool, write: CodeType
) -> CodeType | None:
    """`filename` is part of the cache key, as code objects from different files can be equal."""
    definition = find_definition(code)
    if definition is None or code.co_argcount < key_index + 2:
        return None
    if isinstance(function := definition.function, ast.Lambda):
        return None
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    if _must_be_called(code, nodes):
        return None
    parameters = list(code.co_varnames[: _count_parameters(code)])
    record = [parameters.pop(key_index), parameters.pop(key_index)]
    keeps_parameters = _find_bound_names(nodes).isdisjoint(parameters)
    context = parameters[key_index] if has_context and keeps_parameters else None
    shares_frame = keeps_parameters and _can_unbind_locals(code)

    inliner = EmitInliner(_get_write_body(write), context, shares_frame)
    body = inliner.inline_emits(copy.deepcopy(function.body))
    if not inliner.has_inlined:
        return None
    _accelerate_json_calls(body)
    if shares_frame:
        body[:0] = copy_with_location(_build_unbind_statements(code), function)
    else:
        body += copy_with_location([ast.Return()], function)
    definition.insert_sibling(_build_loop_function(function, code, record, body, write))
    loop = next(
        each for each in definition.compile_functions() if each.co_name == mangle_name("loop")
    )
    if loop.co_flags & inspect.CO_GENERATOR:
        return None  # Some `yield` could not be replaced.
    return _replace_qualname(loop, loop.co_qualname, code.co_qualname).replace(co_name=code.co_name)


def _must_be_called(code: CodeType, nodes: list[ast.AST]) -> bool:
    is_generator = code.co_flags & inspect.CO_GENERATOR
    return bool(
        code.co_flags & inspect.CO_VARKEYWORDS
        or _INTROSPECTION.intersection(code.co_names)
        or (is_generator and can_return_value(code))
        or (not is_generator and any(isinstance(n, ast.Return) and n.value for n in nodes))
        # Inlining would change a local class's qualified name, which is part of its sort key.
        or any(isinstance(node, ast.ClassDef) for node in nodes)
    )


def _can_unbind_locals(code: CodeType) -> bool:
    """Return whether records can share one frame if its locals are unbound between them."""
    # An inner function may outlive its record, and must then keep that record's variables.
    has_inner = any(isinstance(constant, CodeType) for constant in code.co_consts)
    # A comprehension's variable counts as a local, though outside it the name may be a global.
    return not has_inner and {*code.co_names, *code.co_freevars}.isdisjoint(_get_local_names(code))


def _build_unbind_statements(code: CodeType) -> list[ast.stmt]:
    """Return statements that unbind the previous record's locals. `del` needs them bound first."""
    names = _get_local_names(code)
    return ast.parse(f"{' = '.join(names)} = None; del {', '.join(names)}").body if names else []


def _replace_qualname(code: CodeType, prefix: str, new_prefix: str) -> CodeType:
    constants = tuple(
        _replace_qualname(each, prefix, new_prefix) if isinstance(each, CodeType) else each
        for each in code.co_consts
    )
    name = code.co_qualname.replace(prefix, new_prefix, 1)
    return code.replace(co_qualname=name, co_consts=constants)


def _build_loop_function(
    function: ast.FunctionDef,
    code: CodeType,
    record: list[str],
    body: list[ast.stmt],
    write: CodeType,
) -> ast.stmt:
    """Return the loop nested in a function whose parameters become its closure variables."""
    used = {n.id for n in ast.walk(ast.Module(body, [])) if isinstance(n, ast.Name)}
    temporary = map(mangle_name, [*write.co_varnames, "pair"])
    shared = sorted(
        {name for name in used if name.startswith(mangle_name(""))}.difference(temporary)
    )
    loop, return_statement = mangle_names(ast.parse("for _ in records: pass\nreturn DONE").body)
    loop, return_statement = copy_with_location([loop, return_statement], function)
    assert isinstance(loop, ast.For)
    loop.target = ast.Tuple([ast.Name(name, ast.Store()) for name in record], ast.Store())
    loop.body = body
    inner = ast.FunctionDef(
        mangle_name("loop"), function.args, [ast.Nonlocal(shared), loop, return_statement]
    )
    names = [*code.co_freevars, *shared, mangle_name("records"), mangle_name("DONE")]
    outer = ast.FunctionDef(
        mangle_name("outer"), ast.arguments(args=list(map(ast.arg, names))), [inner]
    )
    return ast.fix_missing_locations(ast.copy_location(outer, function))


def _count_parameters(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)


def _get_local_names(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[_count_parameters(code) :]


def _find_bound_names(nodes: list[ast.AST]) -> set[str | None]:
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
    # Imports, definitions, patterns and `except ... as`.
    named = {getattr(n, field, None) for n in nodes for field in ("name", "asname", "rest")}
    return assigned | named
