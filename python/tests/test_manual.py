"""Runs the recipes of docs/python.md, and compares what they print with the page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from samples import TESTS, python_command, wait_until_nothing_is_left

from tests.test_recipes import SAMPLE, python_for

PAGE = (TESTS.parents[1] / "docs/python.md").read_text()


@pytest.mark.parametrize("tool", re.findall(r"^### (.*)", PAGE, re.M))
def test_recipe(home, tool):
    section = PAGE.partition(f"### {tool}\n")[2]
    code, expected, *_ = re.findall(r"^```\w+\n(.*?)^```$", section, re.M | re.S)
    subprocess.run([sys.executable, "-c", dict(SAMPLE)["python"]], check=True)
    Path("recipe.py").write_text(code)
    options = python_command("") | {"args": [python_for(code), "recipe.py"]}
    done = subprocess.run(**options, capture_output=True, timeout=300, check=False)
    assert (done.returncode, done.stdout) == (0, expected), done.stderr
    wait_until_nothing_is_left(home)
