"""The Python in each guide runs from top to bottom, and its assertions hold."""

import linecache
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        "jobs.md",
        "pipelines.md",
        "continuous.md",
        "testing.md",
        "migrating.md",
        "csv.md",
        "formats.md",
        "tables.md",
        "vectorizer.md",
    ],
)
def test_guide_examples_pass(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(find_code_blocks(page, "python"))
    assert "\nassert " in source
    names = {"__name__": "guide"}
    linecache.cache[page] = (0, None, source.splitlines(keepends=True), page)
    exec(compile(source, page, "exec"), names)
    for plan in find_code_blocks(page, "text"):
        capsys.readouterr()
        names["top"].explain()
        assert capsys.readouterr().out == plan
