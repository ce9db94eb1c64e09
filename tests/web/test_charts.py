"""The console's charts: numbers, the order of points, and labels at any width."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

WORDS = "the of and to in that was his with for which not but this from".split()  # noqa: SIM905
WORD_ROWS = [{"word": word, "count": 900 - 50 * index} for index, word in enumerate(WORDS)]


def draw_chart(console, kind, rows, options="{}"):
    assert console.run(f"graph.{kind}({rows}, {options})") == ""
    return console.page.get_by_role("figure").last


def make_rows(labels, values=None):
    return [{"x": x, "y": y} for x, y in zip(labels, values or range(len(labels)), strict=True)]


def get_texts(chart, selector):
    return chart.locator(selector).all_text_contents()


def test_small_and_large_values_keep_their_digits(console):
    rows = make_rows("abcd", [0.0004, 0.0006, 0.0014, 2.5e-9])
    expected = ["a: 0.0004", "b: 0.0006", "c: 0.0014", "d: 2.5E-9"]
    for kind in ("pie", "line", "bar"):
        chart = draw_chart(console, kind, rows)
        assert get_texts(chart, "title") == expected
    assert get_texts(chart, ".y-label") == ["0", "0.0005", "0.001", "0.0015"]
    chart.get_by_text("Values").click()
    expect(chart.get_by_role("row", name="b 0.0006")).to_be_visible()

    chart = draw_chart(console, "pie", make_rows("abc", [12345678901234, 0.1 + 0.2, 0]))
    assert get_texts(chart, "tbody tr") == ["a12,345,678,901,234>99.9%", "b0.3<0.1%", "c00.0%"]


def test_line_is_sorted_by_date_or_number(console):
    for labels, gap_ratio in [
        (["2024-01-01", "2024-01-02", "2024-01-11"], 10),
        (["2024-03-01T09:00+02:00", "2024-03-01 08:00", "2024-03-01T10:00:00Z"], 3),
        (["9", "10", "14"], 5),
        (["2024-W9", "2024-W10", "2025-W1"], 2),
    ]:
        chart = draw_chart(console, "line", make_rows([labels[2], *labels[:2]], [3, 1, 2]))
        assert get_texts(chart, "title") == [f"{x}: {y}" for y, x in enumerate(labels, 1)]
        first, second, last = (
            float(dot.get_attribute("cx")) for dot in chart.locator("circle").all()
        )
        assert (last - first) / (second - first) == pytest.approx(gap_ratio)

    chart = draw_chart(console, "line", make_rows(["Mon", "Tue", "Fri"]))
    assert get_texts(chart, ".x-label") == ["Mon", "Tue", "Fri"]


def test_integer_data_has_integer_ticks(console):
    chart = draw_chart(console, "line", make_rows([2024, 2025, 2026]))
    assert get_texts(chart, ".x-label") == ["2024", "2025", "2026"]
    assert get_texts(chart, ".y-label") == ["0", "1", "2"]


def test_every_label_is_legible_at_any_width_and_orientation(console):
    long_rows = [row | {"word": f"{row['word']}-category"} for row in WORD_ROWS]
    cases = [
        (WORD_ROWS, "{}"),
        (long_rows, "{orientation: 0}"),
        (long_rows, "{orientation: 30}"),
        (long_rows, "{orientation: -30}"),
    ]
    for rows, options in cases:
        draw_chart(console, "bar", rows, options)
    charts = console.page.get_by_role("figure").all()

    for width in (1280, 390):
        console.page.set_viewport_size({"width": width, "height": 800})
        console.page.wait_for_function(
            "() => document.querySelector('.plot svg').clientWidth < innerWidth"
        )
        assert console.page.evaluate("document.documentElement.scrollWidth") == width
        for chart, (rows, options) in zip(charts, cases, strict=True):
            assert get_texts(chart, ".x-label") == [row["word"] for row in rows]
            frame, *boxes = chart.locator("svg, text").evaluate_all(
                "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
            )
            for box in boxes:
                assert max(box["width"], box["height"]) >= 12
                assert frame["left"] <= box["left"] and box["right"] <= frame["right"]
                assert box["bottom"] <= frame["bottom"]
            if options == "{orientation: 0}":
                for left, right in combinations(boxes[-len(rows) :], 2):
                    assert left["top"] != right["top"] or left["right"] < right["left"]
