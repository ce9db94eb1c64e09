"""The README's first command and its job work as written. tests/docker runs its cluster lines."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks import chart

from support.daemons import read_output_lines

CHECKOUT = Path(__file__).parents[1]
README = (CHECKOUT / "README.md").read_text()


def get_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_readme_first_command_counts_words(tmp_path):
    # Installing takes a minute, and tests/client/test_install.py covers it.
    command = get_code_blocks("sh")[0].split(" && ")[-1]
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for directory in ("docs", "examples"):
        shutil.copytree(CHECKOUT / directory, tmp_path / directory)

    subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)

    words = Counter(
        word for page in CHECKOUT.glob("docs/*.md") for word in page.read_text().split()
    )
    expected = sorted(f"{word}\t{count}" for word, count in words.items())
    assert read_output_lines(tmp_path / "out" / "words") == expected


def test_readme_job_matches_example_file():
    assert get_code_blocks("python")[0] in (CHECKOUT / "examples" / "wordcount.py").read_text()


def test_readme_test_command_matches_ci():
    assert get_code_blocks("sh")[1].split(" && ")[-1] in (CHECKOUT / ".ci" / "run").read_text()


def test_doc_link_targets_exist():
    broken = [
        f"{page.name}: {target}"
        for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_doc_link_anchors_exist():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text())
        if anchor not in list_anchors(page.parent / (target or page.name))
    ]
    assert broken == []


def test_readme_lists_every_page():
    pages = CHECKOUT.glob("docs/*.md")
    assert [page.name for page in pages if f"](docs/{page.name}) |" not in README] == []


def test_chart_matches_performance_page():
    assert chart.CHART.read_text() == chart.draw_chart(chart.PAGE.read_text())
