"""Counts the calls of a task's function, through a file that its processes append to."""


class CallLog:
    def __init__(self, directory):
        self._path = directory / "calls.log"
        self._path.touch()

    def make_mapper(self, function=lambda key, value: (key, value)):
        """Return `function` with the side effect of logging each call."""
        path = str(self._path)

        def log_and_call(key, value):
            with open(path, "ab") as file:
                file.write(b".")
            return function(key, value)

        return log_and_call

    @property
    def call_count(self):
        return self._path.stat().st_size
