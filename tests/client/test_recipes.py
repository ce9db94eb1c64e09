"""Each section of docs/recipes.md runs as a script in an empty directory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
SECTIONS_BY_TITLE = dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))


@pytest.mark.parametrize("title", SECTIONS_BY_TITLE)
def test_recipe_runs(title, tmp_path):
    source = "\n".join(re.findall(r"^```python\n(.*?)^```", SECTIONS_BY_TITLE[title], re.M | re.S))
    assert "assert " in source
    (tmp_path / "recipe.py").write_text(source)

    subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, check=True)
