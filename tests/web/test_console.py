import random
import re
from collections import Counter
from pathlib import Path

from playwright.sync_api import expect

from support.web import WORD_COUNT_SCRIPT

REPOSITORY = Path(__file__).parents[2]


def upload_with_dialog(console, files, destination):
    console.start("fs.put()")
    dialog = console.page.get_by_role("dialog")
    dialog.get_by_label("Files", exact=True).set_input_files(files)
    dialog.get_by_label("Destination directory").fill(destination)
    dialog.get_by_role("button", name="Upload").click()
    return console.wait_for_output()


def test_docs_example_charts_top_words(console, tmp_path):
    page, rng = console.page, random.Random(1)
    counts = Counter(
        {f"word{letter}": 3 * rank + 2 for rank, letter in enumerate("qwertyuiopasdfghjklz")}
    )
    words = rng.sample(list(counts.elements()), counts.total())
    texts = [tmp_path / "one.txt", tmp_path / "two.txt"]
    for index, text in enumerate(texts):
        text.write_text("\n".join(words[index::2]))
    assert upload_with_dialog(console, texts, "books") == "/books/one.txt\n/books/two.txt"
    upload_with_dialog(console, REPOSITORY / "examples" / "wordcount.js", "/")

    [example] = re.findall(r"```js\n(.*?)```", (REPOSITORY / "docs" / "web.md").read_text(), re.S)
    assert console.run(example) == ""

    top = counts.most_common(15)
    chart = page.get_by_role("img", name="The commonest words")
    assert chart.locator("rect title").all_text_contents() == [f"{w}: {n}" for w, n in top]
    heights = [float(bar.get_attribute("height")) for bar in chart.locator("rect").all()]
    assert [round(height / heights[0] * top[0][1]) for height in heights] == [n for _, n in top]
    assert "rotate(-30)" in chart.get_by_text(top[0][0], exact=True).get_attribute("transform")
    page.get_by_role("link", name="wordcount → top15", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("Succeeded")
    page.go_back()
    assert console.run("rows[0]") == f'{{word: "{top[0][0]}", count: {top[0][1]}}}'


def test_run_js_waits_for_its_job_and_links_to_the_log(console, api, store_directory):
    api.put_file(f"{store_directory}/in.txt", "b a\nb\n")
    api.put_file(f"{store_directory}/count.js", WORD_COUNT_SCRIPT + 'console.log("script loaded");')
    paths = f'"{store_directory}/count.js", "{store_directory}/in.txt", "{store_directory}/out"'

    output = console.run(f'runJs({paths}); fs.read("{store_directory}/out").data')

    assert sorted(output.splitlines()) == ["a\t1", "b\t2"]
    assert "exists" in console.run(f"runJs({paths})")
    console.page.get_by_role("link", name="Log").click()
    expect(console.page.get_by_label("Log lines")).to_contain_text("script loaded")


def test_run_js_failure_stops_input_and_reports_script_line(console, api, store_directory):
    api.put_file(f"{store_directory}/in.txt", "a\n")
    api.put_file(
        f"{store_directory}/bad.js", "function map(key, value, context) {\n  missing();\n}"
    )

    paths = f'"{store_directory}/bad.js", "{store_directory}/in.txt", "{store_directory}/out"'
    output = console.run(f'runJs({paths}); print("on")')

    assert output.startswith("The job failed:") and "bad.js:2" in output
    assert "on" not in output.splitlines()


def test_commands_manage_the_store(console, api, store_directory):
    assert console.run(f'#mkdir "{store_directory}/two words"') == ""
    api.put_file(f"{store_directory}/two words/a.txt", "<b>text</b>")

    assert console.run(f"#ls {store_directory}").endswith("two words/")
    assert console.run(f"#cat '{store_directory}/two words/a.txt'") == "<b>text</b>"
    assert "not empty" in console.run(f"#rm {store_directory}")
    assert console.run(f"#rm -r {store_directory}") == f"Removed {store_directory}"
    assert console.run(f"#ls {store_directory}") == f"The store has no {store_directory}."
    assert "not a command" in console.run("#format")


def test_declarations_and_history_persist_across_inputs(console):
    for source, output in [
        ("function total() { return a + b + c + new D().d; }", ""),
        ("var a = 1; let b = 2; const {c} = {c: 3}; class D { d = 4 }", ""),
        ("total()", "10"),
        ("let b = 20; const bump = () => b++", ""),
        ("b += 100; bump(); total()", "129"),
        ("const c = 0; total()", "129"),
        ("total()", "126"),
        ("c = 1", "TypeError: Assignment to constant variable."),
        ("let early = 1; let late = missing", "ReferenceError: missing is not defined"),
        ("let late = 2; early + late", "3"),
        ("const name = 'n', self = 1, postMessage = 2", ""),
        ("{name, list: [1n, new Map([['k', null]])]}", '{name: "n", list: [1, Map {"k" => null}]}'),
        ("1 +", "SyntaxError: Unexpected end of input"),
    ]:
        assert console.run(source) == output, source

    console.page.reload()
    console.prompt.fill("draft")
    for key, text in [("Up", "1 +"), ("Down", "draft")]:
        console.prompt.press(f"Arrow{key}")
        expect(console.prompt).to_have_value(text)


def test_escape_interrupts_blocking_calls_and_infinite_loops(console):
    console.run("var kept = 7")
    console.start("for (;;) fs.read")
    console.start("ignored while busy")
    console.prompt.press("Escape")
    assert "restarted" in console.wait_for_output()
    console.run("var kept = 8")

    console.start("for (;;) print(kept)")
    expect(console.page.get_by_text("Further output is truncated.")).to_be_visible()
    console.prompt.press("Escape")

    assert console.wait_for_output().endswith("Stopped.")
    assert console.run("kept") == "8"
    console.start("fs.put(); print('on')")
    console.page.get_by_role("button", name="Cancel").click()
    assert console.wait_for_output() == "Nothing was uploaded."


def test_parse_applies_schema_and_rejects_invalid_input(console):
    for source, output in [
        (r'parse("a b\t1\t.5\r\n\t\t-inf\n", "w, n:long, x:double")',
         '[{w: "a b", n: 1, x: 0.5}, {w: "", n: null, x: -Infinity}]'),
        ('parse("9007199254740993", "n:long")', "[{n: 9007199254740993}]"),
        (r'parse("1\n1.5", "n:int")', 'On line 2, n is "1.5", which is not an integer.'),
        ('parse("a 1", "w, n:int")', "The schema has 2 columns, but line 1 has 1."),
        ('parse("", "n:lung")', '"n:lung" is not a column.'),
        ('pig.from("x", "a, b").orderBy("c")', 'Cannot order by "c". Name one of a, b'),
        ('graph.bar([{w: "a", n: "1"}])', 'In row 1, n is "1", not a number.'),
        ('graph.pie([{w: "a", n: 1}], {y: "m"})', "The rows have no m, only w, n."),
    ]:  # fmt: skip
        assert console.run(source).startswith(output), source


def test_line_and_pie_charts_draw_their_rows(console):
    console.run('var rows = [{x: 10, y: 3}, {x: 0, y: 1}, {x: 1, y: 0}]; rows[0].w = "<b>"')
    assert console.run('graph.line(rows, {title: "Line", x: "x", y: "y"})') == ""
    assert console.run('graph.pie(rows, {title: "Pie", x: "w", y: "y"})') == ""

    dots = console.page.get_by_role("img", name="Line").locator("circle").all()
    first, second, last = (float(dot.get_attribute("cx")) for dot in dots)
    assert round((last - first) / (second - first), 6) == 10
    expect(console.page.get_by_role("figure", name="Pie")).to_contain_text("<b>375.0%")


def test_rm_expands_only_star_wildcard(console, api, store_directory):
    for name in ("a1", "a2", "b"):
        api.put_file(f"{store_directory}/{name}", "x")

    assert "has no" in console.run(f"#rm {store_directory}/a[1]")
    assert (
        console.run(f"#rm {store_directory}/a*")
        == f"Removed {store_directory}/a1\nRemoved {store_directory}/a2"
    )
    assert console.run(f"#cat {store_directory}") == "x"
