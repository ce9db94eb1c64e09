"""The examples in docs/databases.md work as written."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "databases.md").read_text()


def test_examples_run(tmp_path):
    source = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S))
    assert "assert " in source
    (tmp_path / "page.py").write_text(source)

    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)
