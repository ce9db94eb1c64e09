"""Random generators that are pickled with a job. Plain copies would repeat one sequence."""

import hashlib
import pickle
import random
import sys
from collections.abc import Iterable
from typing import Any

# The generators of the job that this process has loaded, each with its state at submission.
_loaded_generators: list[tuple[Any, Any]] = []


def is_generator(value: object) -> bool:
    """NumPy's Generator and RandomState keep their state in a BitGenerator."""
    bit_generator_type = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    return isinstance(value, (random.Random, bit_generator_type))


def reduce_shared_generator(value: object) -> Any:
    """Reduce a generator that each process has its own instance of. Otherwise return None."""
    if type(value) is random.SystemRandom:
        return random.SystemRandom, ()
    for module_name in ("random", "numpy.random"):
        if module_name in sys.modules and value is _get_global_generator(module_name):
            return _get_global_generator, (module_name,)
    return None


def register_generators(generators: Iterable[Any]) -> None:
    _loaded_generators[:] = [(generator, _get_state(generator)) for generator in generators]


def has_loaded_generators() -> bool:
    return bool(_loaded_generators)


def select_random_stream(stream_id: str | None) -> None:
    """Seed the job's generators from `stream_id`. None restores their state at submission."""
    for generator, state in _loaded_generators:
        if stream_id is not None:
            _derive_state(generator, state, stream_id)
        elif isinstance(generator, random.Random):
            generator.setstate(state)
        else:
            generator.state = state


def advance_generators(generators: Iterable[Any]) -> None:
    """Keep the script, and the next job that it submits, from repeating this job's numbers."""
    for generator in generators:
        _derive_state(generator, _get_state(generator), "client")


def _get_global_generator(module_name: str) -> object:
    return __import__(module_name, fromlist=["random"]).random.__self__


def _get_state(generator: Any) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else generator.state


def _derive_state(generator: Any, state: Any, stream_id: str) -> None:
    seed = int.from_bytes(hashlib.sha256(pickle.dumps(state) + stream_id.encode()).digest())
    if isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.state = type(generator)(seed).state
