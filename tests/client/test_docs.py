"""The examples in docs/cli.md and docs/api.md work as written."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import typer.main

import tidemill as tm
from support.daemons import read_output_lines
from tidemill import reports
from tidemill.cli.app import app
from tidemill.options import SubmitOptions

CHECKOUT = Path(__file__).parents[2]
CLI_PAGE = (CHECKOUT / "docs" / "cli.md").read_text()
API_PAGE = (CHECKOUT / "docs" / "api.md").read_text()


def extract_code_blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))


def test_cli_page_examples_run(real_cluster, project):
    shutil.copy(CHECKOUT / "examples" / "grep.py", project)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    script = extract_code_blocks(CLI_PAGE, "sh")
    subprocess.run(["bash", "-e", "-c", script], env=os.environ | {"PATH": path}, check=True)

    assert read_output_lines(project / "lines") == ["not to be"]
    assert read_output_lines(project / "matches") == ["not to be", "to be or"]
    assert read_output_lines(project / "later") == read_output_lines(project / "counts")


def test_api_page_examples_run(real_cluster, write_file, project):
    shutil.copy(CHECKOUT / "examples" / "grep.py", project)

    subprocess.run(
        [sys.executable, write_file("page.py", extract_code_blocks(API_PAGE, "python"))], check=True
    )

    assert read_output_lines(project / "lines") == ["not to be"]
    assert read_output_lines(project / "kept") == ["be\t2", "not\t1"]


def test_every_command_and_option_is_documented():
    commands = typer.main.get_command(app).commands
    options = [
        option for name in ("run", "coordinator", "worker") for option in commands[name].params
    ]
    flags = [option.opts[0] for option in options if option.opts[0][0] == "-"]

    assert [name for name in (*commands, *flags) if f"`{name}" not in CLI_PAGE] == []
    assert [name for name in SubmitOptions.__annotations__ if f"`{name}`" not in API_PAGE] == []


def test_every_public_name_and_report_field_is_documented():
    report_types = [value for value in vars(reports).values() if dataclasses.is_dataclass(value)]
    names = [field.name for each in report_types for field in dataclasses.fields(each)]
    names += [f"tm.{name}" for name in tm.__all__]

    assert [name for name in names if f"`{name}`" not in API_PAGE] == []
