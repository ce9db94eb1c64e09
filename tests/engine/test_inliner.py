"""An inlined UDF behaves exactly like the same UDF called once per record."""

import contextlib
import functools
import json
import linecache
import signal
import traceback
import weakref
from types import SimpleNamespace

import pytest

import tidemill as tm
from tidemill.testing import run_job
from tidemill_core.code.tracebacks import format_user_traceback, get_user_frames
from tidemill_core.errors import ContractError
from tidemill_core.operators.inliner import compile_inlined_loop
from tidemill_core.operators.udf_exec import make_call_loop
from tidemill_core.runtime.collector import OutputCollector
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_worker.task.profiler import Profiler
from tidemill_worker.task.stacks import OUTSIDE_USER_CODE

RECORDS = list(enumerate(["a b", "", "c", "b stop d", "e e e"]))
word = "a global"


class PairListSink(Sink):
    def __init__(self):
        self.pairs = []

    def put(self, batch):
        self.pairs += zip(batch.keys(), batch.values(), strict=True)


def run_loop(function, inline, with_context=False):
    """Return the pairs and any error with its line, or None if `function` cannot be inlined."""
    collector = OutputCollector(TaskContext(batch_bytes=300), sink := PairListSink())
    extra_arguments = [SimpleNamespace(write=collector.write)] if with_context else []
    if inline:
        loop = compile_inlined_loop(function, collector.write, *extra_arguments)
    else:
        loop = make_call_loop(lambda key, value: function(key, value, *extra_arguments), collector)
    if loop is None:
        return None
    failure = None
    try:
        loop(iter(RECORDS))
    except ContractError as error:
        failure = str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        failure = (repr(error), frame.name, frame.lineno)
    collector.flush()
    return sink.pairs, failure


def tokenize(offset, line):
    """With a docstring."""
    for word in line.split():
        yield word, 1


def return_early(offset, line):
    if not line:
        return
    for word in line.split():
        while word == "stop":
            return
        yield word, offset
    else:
        yield None, line
        return
    yield "never", 0


def return_value(offset, line):
    yield line, offset
    return [("not", "a pair of the job")]


def read_stale_local(offset, line):
    if line:
        extra_arguments = line
    yield extra_arguments, offset


def shadow_inlined_names(key, value):
    type, len, keys, self, str = 1, 2, 3, 4, 5
    yield value, key
    yield key, (type, len, keys, self, str, value)


def mutate_emitted_value(offset, line):
    seen = []
    for word in line.split():
        seen.append(word)
        yield word, seen


def shadow_global_in_comprehension(offset, line):
    yield word, [word.upper() for word in line.split()]


def rebind_defaults(offset, line, step=1, *, times=2):
    step += 1
    times *= 2
    yield step, times


def emit_pair_objects(offset, line):
    pair = line, offset
    yield pair
    yield [line, 2]
    yield from enumerate(line)


def call_recursively(offset, line):
    if line:
        yield line, offset
        yield from call_recursively(offset, line[1:])


def use_module(offset, line):
    yield json.dumps(line), offset


def emit_string(offset, line):
    yield "ab"


def emit_triple(offset, line):
    yield 1, 2, 3


def raise_error(offset, line):
    yield line, 1 // (offset - 2)


def make_mapper_capturing_record():
    earlier = []

    def mapper(offset, line):
        earlier[:] = [*earlier[:offset], lambda: line]
        yield offset, [read() for read in earlier]

    return mapper


def make_mapper_with_nonlocal():
    calls = 0

    def mapper(offset, line):
        nonlocal calls
        calls = calls + 1 if offset else 0
        yield line, calls

    return mapper


def make_mapper_tracking_locals():
    alive = weakref.WeakSet()

    def mapper(offset, line):
        yield offset, len(alive)
        instance = PairListSink()
        alive.add(instance)

    return mapper


def decorate_mapper(function):
    @functools.wraps(function)
    def wrapper(offset, line):
        yield "before", offset
        yield from function(offset, line)

    return wrapper


def make_recursive_closure():
    def words(offset, line):
        if " " in line:
            for word in line.split():
                yield from words(offset, word)
        else:
            yield line, "inner"

    def rebind():
        nonlocal words

    return words


def catch_user_errors(offset, line):
    try:
        for word in line.split():
            yield word, 1 // (offset - 2)
            if word == "stop":
                yield word, (each for each in line)
    except BaseException as error:
        if isinstance(error, GeneratorExit):
            raise
        yield "caught", type(error).__name__
    else:
        yield "else", offset


def suppress_all_errors(offset, line):
    try:  # noqa: SIM105
        yield "ab"
    except BaseException:
        pass


def use_type_parameter[T](offset, line: T):
    yield T.__name__, line


def emit_helper_qualname(offset, line):
    def helper():
        pass

    yield helper.__qualname__, offset


class Base:
    def map(self, offset, line):
        yield line, "base"


class Derived(Base):
    __secret = "mangled"

    def map(self, offset, line):
        yield from super().map(offset, line)
        yield line, self.__secret

    @staticmethod
    def static(offset, line):
        yield line, offset


@pytest.mark.parametrize(
    "function",
    [
        tokenize,
        return_early,
        read_stale_local,
        shadow_inlined_names,
        mutate_emitted_value,
        shadow_global_in_comprehension,
        rebind_defaults,
        emit_pair_objects,
        call_recursively,
        use_module,
        emit_string,
        emit_triple,
        raise_error,
        make_mapper_capturing_record(),
        make_mapper_with_nonlocal(),
        make_mapper_tracking_locals(),
        decorate_mapper(tokenize),
        make_recursive_closure(),
        catch_user_errors,
        suppress_all_errors,
        use_type_parameter,
        emit_helper_qualname,
        Derived().map,
        Derived.static,
    ],
    ids=lambda function: function.__qualname__,
)
def test_inlined_loop_matches_call_loop(function):
    called = run_loop(function, inline=False)
    assert called != ([], None)
    assert run_loop(function, inline=True) == called


def test_inlined_context_writes_preserve_order():
    def helper(context):
        context.write("helper", 0)

    def mapper(offset, line, context):
        context.write(line, 1)
        helper(context)
        yield line, 2
        try:
            context.write(line, (each for each in line))
        except ContractError:
            context.write(line, "caught")

    called = run_loop(mapper, inline=False, with_context=True)
    assert called[0][:4] == [("a b", 1), ("helper", 0), ("a b", 2), ("a b", "caught")]
    assert run_loop(mapper, inline=True, with_context=True) == called


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_stop_iteration_is_reported_at_its_record(role):
    def raise_stop_iteration(key, value):
        yield key, next(iter([1] * (key != 300)))

    job = tm.Job(**{"reducer": tm.Sum(), role: raise_stop_iteration})
    with pytest.raises(RuntimeError, match="StopIteration") as caught:
        run_job(job, [(key, 1) for key in range(1000)], splits=1)
    assert "300" in caught.value.__notes__[0]


def test_sink_error_traceback_omits_inlined_function():
    class FailingSink(Sink):
        def put(self, batch):
            raise OSError("broken")

    loop = compile_inlined_loop(
        tokenize, OutputCollector(TaskContext(batch_bytes=1), FailingSink()).write
    )
    with pytest.raises(OSError, match="broken") as caught:
        loop(iter(RECORDS))
    assert [frame.f_code.co_name for frame, _ in get_user_frames(caught.value)] == ["put"]
    assert "in tokenize" not in format_user_traceback(caught.value)


def yield_inside_with(offset, line):
    with contextlib.suppress(ContractError):
        yield line, (each for each in line)


def use_yield_result(offset, line):
    yield (yield line, 1), 2


def read_locals(offset, line):
    yield None, sorted(locals())


def define_class(offset, line):
    class Local: ...

    yield Local.__qualname__, 1


def return_pairs(offset, line, context):
    context.write(line, 1)
    return [(line, 2)]


@pytest.mark.parametrize(
    "function",
    [
        yield_inside_with,
        use_yield_result,
        read_locals,
        define_class,
        return_pairs,
        return_value,
        functools.partial(tokenize),
        lambda offset, line: [(line, 1)],
    ],
)
def test_unsafe_function_is_not_inlined(function):
    assert run_loop(function, inline=True, with_context=function is return_pairs) is None


def define_mapper(source, cached_source, filename):
    exec(compile(source, filename, "exec"), names := {"json": json})
    linecache.cache[filename] = (0, None, cached_source.splitlines(keepends=True), filename)
    return names["mapper"]


@pytest.mark.parametrize(
    "cached_source", ["def mapper(key, value):\n yield 2, 2", "def mapper(", ""]
)
def test_function_with_changed_source_is_not_inlined(cached_source):
    mapper = define_mapper(
        "def mapper(key, value):\n yield 1, 1", cached_source, f"<changed to {cached_source}>"
    )
    assert run_loop(mapper, inline=True) is None


def test_notebook_cell_compiled_per_statement_is_inlined():
    definition = "\ndef mapper(key, value):\n yield json.dumps(value), 1"
    mapper = define_mapper(definition, f"import json{definition}", "<cell>")
    assert run_loop(mapper, inline=True) == run_loop(mapper, inline=False)


def test_profile_does_not_attribute_sink_time_to_udf():
    class SignalSink(Sink):
        def put(self, batch):
            signal.raise_signal(signal.SIGALRM)

    source = "def mapper(key, value):\n yield key, value"
    loop = compile_inlined_loop(
        define_mapper(source, source, "<job>"),
        OutputCollector(TaskContext(batch_bytes=1), SignalSink()).write,
    )
    profiler = Profiler({"<job>"})
    with profiler.sample_task():
        signal.setitimer(signal.ITIMER_REAL, 0)
        loop(iter(RECORDS))
    assert list(profiler.seconds_by_line) == [OUTSIDE_USER_CODE]


@pytest.mark.parametrize(
    "text",
    ['{"a": [1.0, -0, 1e400], "a": null}', "NaN", '"\\ud800"', "9" * 30, b"[1]", "{", "[1,]", 5],
)
def test_json_loads_gives_standard_results_and_errors(text):
    def parse(offset, line):
        yield offset, [json.loads(each) for each in [text]]

    def run(loop_factory):
        collector = OutputCollector(TaskContext(), sink := PairListSink())
        try:
            loop_factory(collector)(iter(RECORDS))
        except (ValueError, TypeError) as error:
            return format_user_traceback(error)
        collector.flush()
        return repr(sink.pairs)

    expected = run(lambda collector: make_call_loop(parse, collector))
    assert run(lambda collector: compile_inlined_loop(parse, collector.write)) == expected


def test_other_function_named_loads_is_called():
    def loads(text):
        return text.upper()

    def parse(offset, line):
        yield offset, loads(line)

    assert run_loop(parse, inline=True) == ([(i, line.upper()) for i, line in RECORDS], None)
