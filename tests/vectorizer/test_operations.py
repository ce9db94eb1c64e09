"""Each operation gives the interpreter's result, on seeded inputs that include edge cases."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, Inexact, localcontext

import pytest

from support import differential
from support.differential import make_anything, make_float, make_int, make_number_text, make_text
from tidemill_core.columnar import string_views
from tidemill_core.vectorizer import dispatch

RECORD_COUNT = 300


def make_list(make_item):
    return lambda rng: [make_item(rng) for _ in range(rng.choice([0, 1, 2, 3, 3, 5, 9]))]


def make_json(rng):
    fields = {name: make_anything(rng) for name in "abc" if rng.random() < 0.9}
    text = json.dumps({**fields, "d": {"a": make_int(rng)}}, ensure_ascii=rng.random() < 0.5)
    odd_texts = [
        text[:-1],
        "[1]",
        f" {text}",
        '{"a":1,"a":2}',
        '{"c":"\\ud800","a":1e999}',
        "{}",
        "{} {}",
    ]
    return text if rng.random() < 0.85 else rng.choice([*odd_texts, '{"z":01,"a":1}', '{"z":"\t"}'])


def make_nested_json(rng):
    def make_value(depth):
        if depth == 3 or rng.random() < 0.1:
            return rng.choice([make_anything(rng), [], [1, {"a": 2}], {}, "\ud800"])
        return {name: make_value(depth + 1) for name in "az" if rng.random() < 0.9}

    value = {"a": make_value(1), "b": [make_float(rng), make_text(rng)], "n": rng.randint(0, 9)}
    text = json.dumps(value, indent=rng.choice([None, None, 1]))
    return text.replace("1e+16", "1e999")


def make_query(rng):
    names = ["q", "q", "id", "x", "y", "z", "a+b", "%71", "", "é"]
    values = ["", "1", "tide", "a+b", "%C3%A9", "%ff%", "a=b", make_text(rng)]
    fields = [f"{rng.choice(names)}={rng.choice(values)}" for _ in range(rng.randint(0, 3))]
    return "&".join(fields + rng.choice([[], [], [""], ["q"]]))


def make_path(rng):
    path = rng.choice(["/", "/a/b.html", "/a b", "/a:b;c", "//a", "/é/", "/" + make_text(rng)])
    return path + rng.choice(["", "?", f"?{make_query(rng)}"]) + rng.choice(["", "", "#a?b#", "#"])


def make_url(rng):
    odd_origins = ["HTTP://a", "http://[::1]", "http://[a", "http://\u2100", " http://a", "a:", ""]
    odd_origins += ["http://", "http://a!b", "1a://b", "mailto://a", f"http://{make_text(rng)}"]
    origins = ["https://shop.example", "http://Ann:pw@Shop.example:80", "s3+x://a_b"]
    origin = rng.choice(origins if rng.random() < 0.85 else odd_origins)
    return origin + rng.choice([make_path(rng)] * 5 + ["", "?a", "#a"])


def make_pair(rng):
    return make_text(rng), differential.make_int64(rng)


def make_decimal_text(rng):
    digits = str(rng.choice([0, 5, 25, 1005, rng.getrandbits(12), rng.getrandbits(20)]))
    digits = digits if rng.random() < 0.9 else str(rng.getrandbits(rng.randint(40, 64)))
    scale = rng.choice([0, 1, 2, 2, 2, 3, 8])
    digits = digits.zfill(scale + 1)
    text = rng.choice(["", "", "-"]) + (f"{digits[:-scale]}.{digits[-scale:]}" if scale else digits)
    odd_texts = [".5", ".-5", "5.", "+1.0", "-.5", "1e3", "NaN", " 1", "1_0", "1.2.3", "", "-"]
    return text if rng.random() < 0.93 else rng.choice(odd_texts)


def make_amount(rng):
    return Decimal(rng.randint(-3, 3) * rng.choice([1, 10**3, 10**14])).scaleb(-rng.randint(0, 1))


def make_date_text(rng):
    return f"20{rng.randint(20, 26)}-{rng.randint(1, 13):02}-{rng.randint(1, 31):02}"


def make_time_text(rng):
    year = rng.choice([2026] * 12 + [1, 1969, 2024, 2100, 9999])
    clock = [rng.randint(0, limit) if rng.random() < 0.7 else 0 for limit in (24, 60, 60)]
    text = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(
        year, rng.choice([1, 2, 2, 12, 12, 7]), rng.choice([1, 15, 28, 28, 29, 31]), *clock
    )
    text += rng.choice(["", "", f".{rng.randint(0, 999_999):06}"])
    odd_texts = [text[:10], text[:16], text[:-1], f"{text}7", text.replace("T", " "), "", "é" * 19]
    odd_texts += [text.replace("-", "").replace(":", ""), text.replace("2", "\u0662", 1)]
    return text if rng.random() < 0.93 else rng.choice(odd_texts)


def make_zoned_time_text(rng):
    zones = ["Z", "+00:00", "-00:00", "+02:00", "-09:30", "+02:00", "+23:59"]
    odd_zones = ["", "+0530", "+24:00", "+01:60", "+01:00:30", "z", "*01:00"]
    return make_time_text(rng) + rng.choice(zones if rng.random() < 0.93 else odd_zones)


def make_time(rng):
    zone = rng.choice([UTC, timezone(timedelta(hours=-3))])
    return datetime(2026, 1, 1, tzinfo=zone) + timedelta(seconds=rng.randint(0, 9) * 3600 / 8**2)


TIMES = """x; x - y; x < y; x == y; max(x, y); min(x, y);
    x >= datetime(2026, 2, 1, tzinfo=x.tzinfo);
    x > datetime(2026, 2, 1) if "Z" not in a and x.tzinfo is None else x > NEW_YEAR;
    x + timedelta(hours=30); x - timedelta(days=len(b)); y + (x - y); (x - y).total_seconds();
    (x - y) // timedelta(minutes=7); (x - y) / (y - x); (x - y).days; (x - y).seconds; not x - y;
    x - y > timedelta(0); (x - y) * 2; x and 1; x.timestamp(); x.year; x.month; x.day; x.hour;
    x.minute; x.second; x.microsecond; x.weekday(); x.isoweekday(); x.isocalendar()[1]; x.date();
    x.date() - y.date(); x.date() + (x - y); x.date() - timedelta(days=1); x.date() == y;
    x.date().isoformat(); x.date().day; x.isoformat(); str(x); f"{x}"; x.time();
    x.replace(minute=0, second=0, microsecond=0); x.replace(hour=len(b) - 6); x.replace(day=1);
    x.replace(tzinfo=UTC); x.replace(tzinfo=None); x.replace(tzinfo=timezone(timedelta(0), "A"));
    x.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5))); sorted([x, y, x]);
    [(x + timedelta(seconds=i)).strftime("%Y-%m %H") for i in range(9)];
    [f"{x + timedelta(seconds=i):%a %M%%%z}" for i in range(9)];
    [(x + timedelta(hours=i)).date().strftime("%j") for i in range(9)]; x.strftime("%f %c")"""
ARITHMETIC = """a + b; a - b; a * b; a / b; a // b; a % b; a < b; a == b; a >= b; a != b; min(a, b);
    max(a, b); -a; abs(a); a / 49; a ** 2; bool(a); float(a); int(a); round(a); round(a, 2);
    round(a, 0); math.floor(a); math.ceil(a); math.sqrt(a); str(a); f"{a}|{b:.2f}"; a and b;
    (a > 0) + (b > 0); (a > 0) & (b > 0); 0 < a <= b; (a, b) == (a, b); a in (1, 2.5); [a] * 2;
    bisect.bisect_left([-1, 0.5, 2, 2], a); bisect.bisect([3, 1], a);
    divmod(a, b); math.radians(a); math.degrees(a); math.sin(a); math.cos(a); math.tan(a);
    math.asin(a % 1); math.acos(a % 1); math.atan(a); math.exp(a); math.log(a);
    math.isnan(a); math.isinf(a); math.isfinite(a); max(a, b, 2);
    f"{a * 1.5:.0f} {b / 8:.2f} {-a / 3:.6f}"; bisect.bisect((0, 2**53), a)"""
PATTERNS = [
    *(r"\w+", r"\d+", r"[a-z]+", r"\s+", r"[^\w\s]", r"\b\w{2,}\b", r"^\w", r"\w$", r"a|ab", r"."),
    r"^[a-z]+",
    *(
        r"(?i)[a-k]+",
        r"(?s).b?",
        r"\S+?\d",
        r"a*",
        r"(?:ab)+",
        r"[\W\d]",
        r"(?m)^a",
        r"a(?=b)",
        r"(?i)\W+\S",
    ),
]
GROUP_PATTERNS = [
    r"(\w+)\W(?P<n>\w*)",
    r"(?P<n>a)?(\d|b)",
    r"(?:(?P<n>a)|(b))+",
    r"(.*?) (?P<n>.*)$",
    r"(\w)(?P<n>.*)a",
    r"a(.?)(?P<n>\w*)",
    r"[, ](.+?),(?P<n>\S*)",
]
EXPRESSIONS_BY_INPUT = {
    (make_int, make_int): ARITHMETIC
    + """; a & b; a ^ b; f"{a:d}"; [*range(a % 5)]; [i for i in range(a % 9, b % 7, -2)];
    Point(a, y=b).x; Box(a, b).double; Box(a).describe("x"); (a, b)[1]; (a, b, 1)[1:]; len([a, b]);
    {"x": a, "y": b}.get("y"); {"x": a}.get("z", b); "x" in {"x": a}; {**{"x": a}, "y": b};
    Span(a, b).end; Span.parse("a" * (a % 3)); Total(a) + Total(b);
    functools.reduce(operator.add, [Total(i * a) for i in range(b % 3 + 1)]);
    max((a, 1), (b, 2), key=operator.itemgetter(1, 0));
    min([Box(Point(a, b)), Box(Point(b, a))], key=operator.attrgetter("label.x"));
    NEW_YEAR + timedelta(seconds=a);
    timedelta(days=a); [TABLE.get((i % 2, a % 3, "a"), i) for i in range(4)];
    dict({"x": a}); [v for v in {"x": a, "y": b}.values()]""",
    (differential.make_int64, differential.make_int64): "sorted([a, b]); sum((a, b, 1))"
    "; [a, b, 1].index(b); (a, 1).index(b % 2)",
    (make_float, make_float): ARITHMETIC + "; a**b; abs(a)**0.5; a**3; 2**b; (a > 0)**b",
    (make_int, make_float): ARITHMETIC,
    (make_anything, make_anything): """a == b; a or b; a is None; isinstance(a, (int, str)); str(a);
    a if b else None; hasattr(a, "split");
    json.dumps({"z": a, "é": [b, (a, None)]}); json.dumps([a] * 2, ensure_ascii=False);
    json.dumps({"z": str(a).split(), "a": b, '"': {1: a}}, sort_keys=True, separators=(",", ":"));
    TABLE.get(a); f"{a!r}"; {"x": a, "y": [b]}""",
    (make_decimal_text, make_decimal_text): """x; x + y; x - y; x * y; x * y * x; x / y; -x; abs(x);
    x < y; x == y; x >= 0; 3 * x - 1; x + len(b); x + (0.5 if "7" in a else 1);
    x or y; float(x); int(x); str(x * y);
    f"{x}|{y:.1f}"; x * Decimal("0.029"); x + Decimal("1E+2"); x.quantize(y); round(x, 1);
    x.quantize(Decimal("0.01")); x.quantize(Decimal("1"), decimal.ROUND_HALF_UP); Decimal(len(a));
    x.quantize(Decimal("0.1"), rounding=decimal.ROUND_DOWN); x.quantize(y, decimal.ROUND_UP);
    x.quantize(y, decimal.ROUND_CEILING); Decimal(len(a)).quantize(len(b)); max(x, y);
    x if y > 0 else Decimal("-0.00"); x * {0: Decimal("0.5"), 1: Decimal(2)}[len(b) % 2];
    sum(Decimal(t) for t in (a + " " + b).split()); sum([x, y], x); x == b; len(a) * 2**62 + x""",
    (make_list(make_amount), make_amount): """sum(a); sum(a, b); sum(a, 1); sum(v * 0 for v in a);
    sum(v * 9000 for v in a);
    functools.reduce(operator.add, a, b); functools.reduce(lambda v, w: v + w, a + [b]);
    sorted(a)""",
    (make_time_text, make_time_text): TIMES
    + """; datetime.strptime(a[:19], "%Y-%m-%dT%H:%M:%S");
    datetime.strptime(a, "%Y-%m-%dT%H:%M:%S.%f" if "." in a else "%Y-%d-%mT%H:%M:%S");
    datetime.strptime(a[8:10] + ["/Feb/", "/dec/", "/Dec/"][len(b) % 3] + a[:4], "%d/%b/%Y")""",
    (make_zoned_time_text, make_zoned_time_text): TIMES
    + """; datetime.strptime(a, "%Y-%m-%dT%H:%M:%S" + ".%f" * ("." in a) + "%z");
    datetime.strptime(a[:19] + " +0100", "%Y-%m-%dT%H:%M:%S %z")""",
    (make_list(make_time), make_time): """sorted(a); max(a); min(t - b for t in a);
    [(t, t - b) for t in a]; b in a; sorted(set(a));
    functools.reduce(lambda v, w: max(v, w), a + [b])""",
    (make_float, make_int): """datetime.fromtimestamp(abs(a) + 1e9, UTC);
    datetime.fromtimestamp(b, tz=timezone(timedelta(hours=1))); datetime.fromtimestamp(b / 7)""",
    (make_number_text, make_int): "int(a); float(a)",
    (make_date_text, make_int): """date.fromisoformat(a).weekday(); date.fromisoformat(a);
    max(date.fromisoformat(d) for d in (a, "2023-01-01"));
    datetime.strptime(a, "%Y-%m-%d").month""",
    (
        make_text,
        make_text,
    ): """a + b; f"{a}-{b}"; str(a); len(a); not a; a < b; a == "a"; "a" < a; a.lower();
    a.upper(); a.casefold(); "".join(c for c in a if c.isascii()).lower();
    a.title(); min(a, b); max(a, "b");
    a.isdigit(); a.isalpha(); a.isalnum(); a.strip();
    a.lstrip("a ,"); a.rstrip(); a.removeprefix("a"); a.removesuffix(""); a.startswith(("a", "7"));
    a.endswith(""); "a" in a; "" in a; b in a; a in WORDS; a.count("a"); a.find("b"); a.find("é");
    a.replace("a", "$1"); a.replace(".", ""); a.split(); a.split(","); a.split("  ");
    a.split(",", 1);
    a.split(maxsplit=2); a.split(None, 0); a.rsplit(" ", 1);
    TABLE.get(a, b); unicodedata.normalize("NFKD", a); html.unescape(a.replace(":", "&lt"));
    a.rsplit(",", maxsplit=1)[-1]; a.rpartition("."); a.rpartition("é"); count_letters(a);
    a.translate(str.maketrans("ab", "ba", ",.")); a.translate({97: "é"}); next(csv.reader([a]));
    [*csv.reader([a], delimiter="\\t")]; [*reversed(a.split())]; a.split()[::-1]; b in a.split();
    "a" in set(a.split()); a.split(",").count(b); Counter(a.split(" ")).most_common();
    heapq.nlargest(2, a.split(), key=len); heapq.nsmallest(1, a.split(), key=lambda w: w[:1]);
    sorted(Span(len(w), w) for w in a.split()); max(Version(len(w), w) for w in a.split(","));
    sorted(Box(w) for w in a.split()); len({(w[:1], len(w)) for w in a.split()});
    a.partition(" "); "-".join(a.split());
    "".join(a.split(",")); ",".join((a, b, "c")); a[1:3]; a[2:]; a[:0]; a[:-1]; a[-2:];
    a[::-1]; a[0]; a[-2]; list(a); [*zip(a.split(), b.split())];
    [*zip(a.split(","), b.split(","), strict=True)];
    [*enumerate(a.split(), 1)]; [*itertools.pairwise(a.split())]; a.split() + b.split();
    [*itertools.combinations(a.split(), 2)]; tuple(a.split()); set(a.split()); bool(a.split());
    [*Counter(a.split()).items()]; [f"{w}{n}" for w, n in Counter(a.split()).items()];
    len(Counter(a.split())); sorted(Counter(a.split())); Counter(a.split())["a"];
    dict(w.split("=", 1) for w in a.split() if "=" in w); heapq.nlargest(2, a.split());
    {w: len(w) for w in a.split()}.get("a", b); "a" in dict(zip(a.split(), b.split()));
    dict(zip(["a", *a.split()], b.split(",")))["a"]; sorted(dict(zip(a.split(), b)));
    [*dict(zip(a.split(), b.split(",")))]; len(dict(zip(a.split(), b)));
    sum({w: len(w + b) for w in a.split()}.values());
    sorted({len(w): w for w in a.split(",")}.items()); {len(w): w for w in a.split()}.get(len(b));
    [k + v for k, v in {w[:1]: w for w in a.split()}.items()]; b in {w: 1 for w in a.split()};
    functools.reduce(lambda x, y: x + y, a.split(","));
    functools.reduce(lambda x, y: x if len(x) >= len(y) else y, a.split(" "));
    Counter(a.split()).most_common(1); next(w for w in a.split(","));
    [*filter(None, a.split(" "))]""",
    (
        make_text,
        make_int,
    ): "a[b:]; a[:b]; a[b:3]; a.split(',')[b % 2]; a.split()[b:]; a.split()[1:b]",
    (make_text, make_anything): "; ".join(
        [
            f"{function}(r'{pattern}', {argument}a){test}"
            for pattern in PATTERNS
            for function, argument, test in [
                *[(f"re.{name}", "", " is None") for name in ("search", "match", "fullmatch")],
                *[("re.findall", "", ""), ("re.split", "", ""), ("re.sub", "'_', ", "")],
            ]
        ]
        + [
            f"(m := re.search(r'{pattern}', a)) and {use}"
            for pattern in GROUP_PATTERNS
            for use in ("m.groups()", "m.groupdict()", "(m[1], m.group('n', 2), m.group())")
        ]
    ),
    (make_list(make_pair), make_int): "[*zip(*a)]; [max(c) for c in zip(*a, strict=True)]",
    (make_json, make_int): """json.loads(a)["a"]; json.loads(a).get("b", b); "c" in json.loads(a);
    json.loads(a)["d"]["a"]; json.loads(a)""",
    (make_nested_json, make_int): """(d := json.loads(a))["a"]["a"]["z"]; json.loads(a)["a"];
    json.loads(a)["b"][1]; (json.loads(a)["a"] or {}).get("z"); json.loads(a)["a"].get("q", b);
    d["a"]["z"] if (d := json.loads(a))["n"] < 2 else d["n"]; not json.loads(a)["a"]["a"]""",
    **dict.fromkeys(
        [(make_url, make_int), (make_path, make_int)],
        """urlsplit(a); urlparse(a); urlsplit(a).hostname; urlparse(a).geturl(); urlsplit(a).port;
        parse_qs(urlsplit(a).query).get("q", ["none"])[0]""",
    ),
    (make_query, make_int): """parse_qs(a); parse_qsl(a); parse_qs(a, keep_blank_values=True);
    dict(parse_qsl(a, True)); "q" in parse_qs(a); parse_qs(a + "&n=1")["n"]; sorted(parse_qs(a))""",
    **{
        (
            make_list(make_item),
            make_int,
        ): """len(a); min(a); max(a); sorted(a); sorted(a, reverse=True);
        len(set(a)); sorted(set(a)); a.index(max(a)); any(a); all(a);
        a[0]; a[-1]; a[1:]; sorted(a, key=str);
        max(a, key=lambda x: len(str(x))); min(enumerate(a), key=lambda p: (p[1], -p[0]))"""
        + "; sum(a); sum(x * 2 for x in a); statistics.median(a); b in a"
        "; statistics.fmean(a); statistics.mean(a); functools.reduce(max, a, b)"
        * (make_item in differential.NUMBER_MAKERS)
        for make_item in (*differential.NUMBER_MAKERS, make_text, make_pair)
    },
}
STATEMENTS = [
    "x, y = a.split(',')[:2] + ['']; yield x, y",
    "x, *rest = a.split(); yield x, rest",
    "*rest, x, y = a.split(' ') + ['']; yield (x, y), rest",
    "d = {'a': a}; d['n'] = b; d['n'] += 1; yield None, d",
    "d = {w: len(w) for w in a.split()}; n = d.pop('a', b); yield n, d",
    "d = {w[:1]: w for w in a.split() + ['b']}; d.pop(a[:1]); yield len(d), d",
    "d = {'a': a, 'b': b}; d['c'] = d.pop('a'); yield None, d",
    "words = a.split(','); last = words.pop(); yield last, words",
    "words = (a + ',').split(','); words.pop(0); w = words.pop(b % 2); yield w, words",
    "short, long = [], []\nfor w in a.split():\n if len(w) < 3: short.append(w)"
    "\n else: long.append(w)\nyield len(short), long",
    "counts = [0, 0.5, a]; counts[b] = len(a); yield None, counts",
    "box = Box(a, b); box.size *= 2; yield None, box",
    "words = a.split(); words.sort(reverse=True); words.append(b); yield None, words",
    "seen = set()\nfor w in a.split(): seen.add(w)\nyield len(seen), sorted(seen)",
    "n, text = b, ''\nfor w in a.split(): n = len(w) + n; text += w\nyield n, text",
    "n = 0.1\nfor w in a.split(): n += len(w) / 7\nyield n, None",
    "s = {'n': 0, 'm': b}\nfor w in a.split(): s['n'] += 1; s['m'] = min(s['m'], len(w))"
    "\nyield 1, s",
    "for w in a.split():\n if w == 'a': break\n yield w, 1\nelse: yield None, 0",
    "for k, v in {'x': a, 'y': b}.items(): context.count(k); context.write(k, v)",
    "last = None\nfor w in a.split():\n if last: yield (last, w), 1\n last = w",
    "n, ends = 0, []\nfor w in a + a:\n if w == ',': continue\n n = n * 2 % 11 + 1"
    "\n if n > 9: break\n if n < 4: ends.append(w)\nelse: context.count('all')\nyield n, ends",
    "best = ''\nfor w in a.split():\n for c in w:\n  if c > best: best = c; yield w, c"
    "\n  if best == 'x': return\nyield best, None",
    "x, y = 0, None\nfor i, w in enumerate(a.split()):\n yield (i - x, y), w"
    "\n if w == 'a': break\n x, y = i, (w, i)\n yield x, y\nyield x, y",
    "x = ''\nfor w in a.split():\n yield x, w\n x = w\n if len(w) > 2: x = x[1:]",
    "for w in a.split():\n if w < 'a': yield x, w\n x = w",
    "best = (1, 'b')\nfor w in a.split():\n if w != 'a': best = max(best, (len(w), w))"
    "\nyield best, None",
    "best = (1, None)\nfor w in a.split(): best = min(best, (len(w), w))\nyield best, None",
    "best = ('b', 'a')\nfor w in a.split(): best = min((best[1], best[0]), (w, w))\nyield best",
    "n = b\nfor w in a.split(): n += len(w); yield w, n",
    "n, sums = b, []\nfor w in a.split(): n += len(w); sums.append(n)\nyield n, sums",
    "return [(w, b) for w in a.split()]",
    "return ((w, b) for w in a.split())",
    "return [(a, b), [b, a]] if b else None",
]
CASES = [
    *[
        (makers, f"yield None, ({expression.strip()})")
        for makers, expressions in EXPRESSIONS_BY_INPUT.items()
        for expression in expressions.split(";")
    ],
    *[((make_text, make_int), statement) for statement in STATEMENTS],
]


def compare_case(makers, body, seed=0):
    rng = random.Random(seed)
    if makers[0] is make_decimal_text:
        body = f"x, y = Decimal(a), Decimal(b)\n{body}"
    if makers[0] in (make_time_text, make_zoned_time_text):
        body = f"x, y = datetime.fromisoformat(a), datetime.fromisoformat(b)\n{body}"
    keys, values = ([make(rng) for _ in range(RECORD_COUNT)] for make in makers)
    source = "def function(a, b, context):\n    " + body.replace("\n", "\n    ")
    return differential.compare_with_interpreter(
        differential.compile_function(source), keys, values
    )


@pytest.mark.parametrize(("makers", "body"), CASES, ids=[body for _, body in CASES])
def test_operation_matches_interpreter(makers, body):
    assert compare_case(makers, body) > RECORD_COUNT / 5


@pytest.mark.parametrize("method", ["lower", "upper", "casefold", "isdigit", "isalpha", "isalnum"])
def test_string_method_on_a_large_batch_matches_interpreter(method):
    rng = random.Random(0)
    parts = ["1", "234", "5678", "Az", "aZ", "Tidemill", "@", "[", "`", "{", "\0"]
    texts = ["".join(rng.choices(parts, k=rng.randint(0, 4))) for _ in range(5000)]
    texts[::25] = [rng.choice(parts) * rng.randint(0, 5) + make_text(rng) for _ in texts[::25]]
    function = differential.compile_function(f"def function(a, b, c): yield a.{method}(), None")
    assert differential.compare_with_interpreter(function, texts, [0] * 5000) == 5000


def test_discarded_update_of_a_loop_variable_is_interpreted():
    body = "n = b\nfor w in a.split(): n + 1; n = w\nyield n, None"
    keys = ["a b"] * RECORD_COUNT
    source = "def function(a, b, context):\n    " + body.replace("\n", "\n    ")
    function = differential.compile_function(source)
    assert differential.compare_with_interpreter(function, keys, [1] * RECORD_COUNT) == 0


@pytest.mark.parametrize(
    "settings",
    [{"prec": 4}, {"rounding": "ROUND_FLOOR"}, {"rounding": "ROUND_UP"}, {"traps": [Inexact]}],
)
def test_decimal_operations_follow_the_context(settings):
    body = "yield x * y + x, (x - x, -y, sum([x, y]), x.quantize(Decimal('0.1')))"
    with localcontext(**settings):
        assert compare_case((make_decimal_text, make_decimal_text), body) > 10


def test_every_kernel_has_a_case(monkeypatch):
    monkeypatch.setattr(string_views, "MIN_VIEW_ROWS", RECORD_COUNT // 3)
    unused = set(dispatch._signatures)

    def record_use(implementation):
        def run(*arguments, **keywords):
            if (result := implementation(*arguments, **keywords)) is not None:
                unused.discard(implementation)
            return result

        monkeypatch.setitem(dispatch._signatures, run, dispatch._signatures[implementation])
        return run

    for function, kernels in dispatch._kernels_by_function.items():
        monkeypatch.setitem(dispatch._kernels_by_function, function, [*map(record_use, kernels)])
    for makers, body in CASES:
        compare_case(makers, body, seed=1)
    assert not [kernel.__name__ for kernel in unused]
