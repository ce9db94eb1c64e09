"""Seeded random mappers and reducers. Run it to compare many more than the tests do:

PYTHONPATH=tests python -m support.random_functions FUNCTION_COUNT
"""

import random
import re
import sys

from support import differential
from tidemill_core.vectorizer.errors import BatchTooLargeError, UnsupportedError

RECORDS_PER_FUNCTION = 600

# <t> stands for an expression of type t: str, int, float, bool, or list of str or of numbers.
TEMPLATES_BY_TYPE = {
    "s": """'a' | '' | 'tide' | <s>.lower() | <s>.strip() | <s>[1:] | <s>[:<i>] | <s>[-1]
        | str(<i>)
        | <s> + <s> | f"{<s>}:{<i>}" | <l>[0] | <l>[<i>] | '-'.join(<l>) | <s>.replace('a', 'bb')
        | <s>.partition('=')[2] | (<s> or <s>) | (<s> if <b> else <s>) | max(<l>, key=len)
        | re.sub(r'\\d+', '#', <s>) | <s>.title() | shorten(<s>) | Box(<s>).describe(<s>)
        | <s>.rsplit(',', 1)[0] | <s>.rpartition(' ')[2] | f"{<f>:.2f}"
        | (NEW_YEAR + timedelta(seconds=<i>)).isoformat()""",
    "i": """0 | 1 | -2 | 3 | len(<s>) | len(<l>) | int(<s>) | (<i> + <i>) | (<i> * <i>)
        | (<i> - <i>)
        | (<i> // <i>) | (<i> % <i>) | abs(<i>) | int(<f>) | sum(<n>) | min(<i>, <i>) | max(<n>)
        | (<i> if <b> else <i>) | len(set(<l>)) | <s>.count('a') | TABLE.get(<s>, 0) | <n>[-1]
        | sum(1 for w in <l> if w) | Point(<i>, <i>).y | ({'p': <i>, 'q': <s>})['p'] | sign(<f>)
        | count_letters(<s>) | <l>.count(<s>) | divmod(<i>, <i>)[1] | max(<i>, <i>, <i>)
        | sum({w: len(w) for w in <l>}.values()) | (NEW_YEAR - timedelta(hours=<i>)).day""",
    "f": """0.5 | -1.25 | float(<s>) | (<i> / <i>) | (<f> + <f>) | (<f> * <i>) | (<f> - <i>)
        | round(<f>, 2) | max(<f>, <i>) | (<f> % <f>) | float(<i>) | (sum(<n>) / len(<n>))
        | statistics.median(<n>) | statistics.fmean(<n>)""",
    "b": """<s> | <l> | <i> | (<i> < <i>) | (<f> >= <i>) | (<s> == <s>) | (<s> < <s>) | (not <b>)
        | (<b> and <b>) | (<b> or <b>) | (0 <= <i> < <i>) | (<s> in WORDS) | ('a' in <s>)
        | <s>.startswith('a') | <s>.isdigit() | (re.match(r'[a-z]+', <s>) is None) | (<s> in <l>)
        | any(w == <s> for w in <l>)""",
    "l": """<s>.split() | <s>.split(',') | <s>.split(' ', 2) | <l>[1:] | <l>[:<i>] | sorted(<l>)
        | [w.upper() for w in <l> if <b>] | (<l> + <l>) | [<s>, <s>] | re.findall(r'\\w+', <s>)
        | sorted(set(<l>), reverse=True) | list(split_words(<s>))
        | [a + b for a, b in zip(<l>, <l>)] | <l>[::-1] | next(csv.reader([<s>]))
        | list(dict(zip(<l>, <n>))) | heapq.nlargest(2, <l>, key=len)
        | [w for w, _ in Counter(<l>).most_common(2)]""",
    "n": """[len(w) for w in <l>] | [<i>, <i>] | <n>[1:] | sorted(<n>) | [x * <i> for x in <n>]
        | [x for x in <n> if x > <i>] | list(map(len, <l>)) | [x / 3 for x in <n>]""",
}
HELPERS = """
def shorten(text, limit=3):
    if len(text) <= limit:
        return text
    return text[:limit] + "…"

def sign(number):
    for bound, result in ((0, -1), (1, 0)):
        if number < bound:
            return result
    return 1

def split_words(text):
    for word in text.split():
        if word != "a":
            yield word
"""
_OPTIONS_BY_TYPE = {
    name: [option.strip() for option in text.split("|")] for name, text in TEMPLATES_BY_TYPE.items()
}


class FunctionGenerator:
    def __init__(self, rng, names_by_type):
        self._rng = rng
        self._names_by_type = {name: [*names_by_type.get(name, ())] for name in TEMPLATES_BY_TYPE}
        self._variable_count = 0

    def make_expression(self, type_name, depth=2):
        names, options = self._names_by_type[type_name], _OPTIONS_BY_TYPE[type_name]
        if names and (depth <= 0 or self._rng.random() < 0.35):
            return self._rng.choice(names)
        return self._expand(self._rng.choice(options if depth > 0 else options[:2]), depth - 1)

    def _expand(self, template, depth=2):
        return re.sub("<([sifbln])>", lambda m: self.make_expression(m[1], depth), template)

    def _add_variable(self, type_name):
        self._variable_count += 1
        self._names_by_type[type_name].append(name := f"v{self._variable_count}")
        return name

    def make_block(self, depth=0, is_in_loop=False):
        """A variable stays in use after its block, so it may be unbound when it is read."""
        names_by_type = {name: [*names] for name, names in self._names_by_type.items()}
        count = self._rng.randint(1, 3) if depth else self._rng.randint(3, 6)
        lines = [line for _ in range(count) for line in self._make_statement(depth, is_in_loop)]
        if not depth:
            lines.append(self._expand("yield <s>, (<i>, total, collected)"))
        if self._rng.random() < 0.8:
            self._names_by_type = names_by_type
        return [f"    {line}" for line in lines]

    def _make_statement(self, depth, is_in_loop):
        rng, expand = self._rng, self._expand
        choice = rng.random() * (1 if depth < 3 else 0.65)
        if choice < 0.25:
            type_name = rng.choice("sifln")
            value, names = self.make_expression(type_name), self._names_by_type[type_name]
            is_new = not names or rng.random() < 0.7
            return [f"{self._add_variable(type_name) if is_new else rng.choice(names)} = {value}"]
        if choice < 0.65:
            jumps = ["return", *["break", "continue"] * is_in_loop]
            options = [
                *("yield <s>, <i>", "yield (<s>, <i>), <f>", "context.write(<i>, {'a': <l>})"),
                *("yield from [(w, 1) for w in <l>]", "context.count('c', len(<s>))"),
                *("total += <i>", "total += <f>", "total = max(total, <i>)"),
                *("total = (total * 3 + <i>) % 7", "if total > <i>: yield 'over', total"),
                *("collected.append(<s>)", "collected.extend(<n>)"),
                *[f"if <b>: {jump}" for jump in jumps],
            ]
            return [expand(rng.choice(options))]
        if choice < 0.8:
            lines = [expand("if <b>:"), *self.make_block(depth + 1, is_in_loop)]
            return lines + (["else:", *self.make_block(depth + 1, is_in_loop)] * (choice < 0.72))
        if choice < 0.85:
            body = self.make_block(depth + 1, is_in_loop)
            return ["try:", *body, "except ValueError, IndexError:", "    context.count('bad')"]
        source, type_name = rng.choice(
            [("<l>", "s"), ("<n>", "i"), ("range(<i> % 4)", "i"), ("(<s>, <s>)", "s")]
        )
        source, names = expand(source), [*self._names_by_type[type_name]]
        lines = [f"for {(item := self._add_variable(type_name))} in {source}:"]
        lines += self.make_block(depth + 1, True)
        if names and rng.random() < 0.3:
            lines.append(f"    {rng.choice(names)} = {item}")
        return lines + ["else:", expand("    yield <s>, None")] * (choice > 0.97)


def compare_random_function(seed):
    """Return how many of the function's records were vectorized."""
    rng = random.Random(seed)
    records = range(RECORDS_PER_FUNCTION)
    if seed % 2:
        names_by_type = {"i": ["key"], "s": ["value"]}
        keys = [differential.make_int(rng) for _ in records]
        values = [differential.make_text(rng) for _ in records]
    else:
        names_by_type = {"s": ["key"], "n": ["value"]}
        make_item = rng.choice(differential.NUMBER_MAKERS)
        keys = [differential.make_text(rng) for _ in records]
        values = [[make_item(rng) for _ in range(rng.randint(1, 5))] for _ in records]
    header = ["def function(key, value, context):", "    total = 0"]
    lines = [*header, "    collected = []", *FunctionGenerator(rng, names_by_type).make_block()]
    source = "\n".join(lines)
    try:
        function = differential.compile_function(HELPERS + source)
        return differential.compare_with_interpreter(function, keys, values)
    except UnsupportedError, BatchTooLargeError:
        return 0
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise


if __name__ == "__main__":
    function_count = int(sys.argv[1])
    vectorized_count = sum(map(compare_random_function, range(function_count)))
    record_count = function_count * RECORDS_PER_FUNCTION
    print(f"{vectorized_count:,} of {record_count:,} records were vectorized, and all match.")
