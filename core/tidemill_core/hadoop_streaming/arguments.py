"""Parses the command line of `hadoop jar hadoop-streaming.jar`."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence

from tidemill_core.errors import UsageError

_MULTI_VALUE_OPTIONS = {"input", "file", "cacheFile", "cacheArchive"}
_REPEATABLE_OPTIONS = _MULTI_VALUE_OPTIONS | {
    *("D", "jobconf", "conf", "additionalconfspec", "cmdenv"),
    *("files", "archives", "libjars"),
}
_VALUE_OPTIONS = _REPEATABLE_OPTIONS | {
    *("output", "mapper", "combiner", "reducer", "numReduceTasks", "io"),
    *("inputformat", "outputformat", "partitioner", "inputreader"),
    *("fs", "dfs", "jt", "tokenCacheFile", "mapdebug", "reducedebug"),
    *("cluster", "slots", "memory"),
}
_FLAGS = {
    *("lazyOutput", "background", "verbose", "debug", "help", "h", "info"),
    *("overwrite", "incremental", "detach", "json", "logs"),
}
_OPTION = re.compile(r"--?([A-Za-z]+)(?:=(.*))?", re.DOTALL)


class StreamingArguments:
    """Option values by name, without dashes. Unlike Hadoop, accepts options in any order."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._values: defaultdict[str, list[str]] = defaultdict(list)
        remaining = list(reversed(argv))
        while remaining:
            name, inline_value = _parse_option(remaining.pop())
            if name in _FLAGS:
                if inline_value is not None:
                    raise UsageError(f"-{name} takes no value.")
                self._values[name].append("")
                continue
            if inline_value is None and not remaining:
                raise UsageError(f"-{name} needs a value.")
            values = self._values[name]
            values.append(remaining.pop() if inline_value is None else inline_value)
            while name in _MULTI_VALUE_OPTIONS and remaining and not re.match("-.", remaining[-1]):
                values.append(remaining.pop())
            if name not in _REPEATABLE_OPTIONS and len(set(values)) > 1:
                raise UsageError(f"-{name} is given twice: {values[0]}, and {values[-1]}.")

    def __contains__(self, name: str) -> bool:
        return bool(self._values[name])

    def get_value(self, name: str) -> str | None:
        return next(iter(self._values[name]), None)

    def get_values(self, *names: str) -> list[str]:
        return [value for name in names for value in self._values[name]]

    def get_assignments(self, *names: str) -> list[tuple[str, str]]:
        pairs = []
        for option in names:
            for text in self._values[option]:
                name, separator, value = text.partition("=")
                if not (name and separator):
                    raise UsageError(f"-{option} takes NAME=VALUE, not {text!r}.")
                pairs.append((name, value))
        return pairs


def _parse_option(argument: str) -> tuple[str, str | None]:
    match = _OPTION.fullmatch(argument)
    if match and match[1] in _VALUE_OPTIONS | _FLAGS:
        return match[1], match[2]
    if argument.startswith("-D"):
        return "D", argument[2:]
    if not argument.startswith("-"):
        raise UsageError(
            f"{argument!r} belongs to no option. Put quotes around a command with arguments, "
            'as in -mapper "python3 mapper.py".'
        )
    suggestions = difflib.get_close_matches(
        argument.lstrip("-"), sorted(_VALUE_OPTIONS | _FLAGS), n=1
    )
    advice = (
        f"Did you mean -{suggestions[0]}?" if suggestions else "See `tidemill streaming -help`."
    )
    raise UsageError(f"There is no option {argument}. {advice}")
