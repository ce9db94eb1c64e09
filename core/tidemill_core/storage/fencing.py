"""The write fence, which stops the storage writes of a coordinator that has lost its lease.

It applies to the whole process, so that it covers every write of the output committer, the store
and their thread pools. Only a coordinator that can be taken over installs one.
"""

from collections.abc import Callable
from typing import NamedTuple


class WriteFence(NamedTuple):
    # Returns if writing is allowed. Otherwise it blocks or raises.
    check: Callable[[], None]
    # A symbolic link to `/` that the next lease holder deletes, or "".
    root_link: str


_fence = WriteFence(lambda: None, "")


def set_write_fence(fence: WriteFence) -> None:
    global _fence
    _fence = fence


def check_write_fence() -> None:
    _fence.check()


def fence_path(path: str) -> str:
    """Check the fence, and return the path through which to modify the absolute local `path`.

    A process can be suspended between the check and its system call. The kernel resolves the
    returned path during that call, so the call fails if the link has been deleted by then.
    """
    fence = _fence
    fence.check()
    return fence.root_link + path
