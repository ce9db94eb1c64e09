"""Keep the lines that match a regular expression. With no reducer, nothing is shuffled.

Run: tidemill run examples/grep.py logs/ -o out/errors -D 'pattern=ERROR|FATAL'
"""

import re

import tidemill as tm


class Grep(tm.Mapper):
    def setup(self, context):
        if "pattern" not in context.conf:
            raise ValueError("grep needs a pattern: add -D pattern=REGEX")
        self.pattern = re.compile(context.conf["pattern"])

    def map(self, offset, line):
        if self.pattern.search(line):
            yield None, line


job = tm.Job(mapper=Grep)
