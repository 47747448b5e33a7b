"""Runs every recipe in docs/recipes.md, and compares what it prints with the page.

ZARRFS_TORCH_PYTHON names the Python that has PyTorch, if this one does not.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parent.parent / "docs"
TORCH_PYTHON = os.environ.get("ZARRFS_TORCH_PYTHON", sys.executable)


def sections():
    """Map each heading to its fenced blocks, as pairs of language and text."""
    _, *parts = re.split(r"^## (.*)\n", (DOCS / "recipes.md").read_text(), flags=re.M)
    blocks = [re.findall(r"^```(\w+)\n(.*?)^```$", text, re.M | re.S) for text in parts[1::2]]
    return dict(zip(parts[::2], blocks, strict=True))


RECIPES = sections()
SAMPLE = RECIPES.pop("The sample store")


def run(command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory, zarrfs_bin):
    """A directory with the sample store and the command."""
    home = tmp_path_factory.mktemp("recipes")
    run([sys.executable, "-c", dict(SAMPLE)["python"]], home)
    (home / "zarrfs").symlink_to(zarrfs_bin)
    return home


@pytest.fixture(scope="module")
def mounted(home, module_mount):
    return module_mount(home / "sample.zarr")


@pytest.mark.parametrize("tool", RECIPES)
def test_recipe(tool, home, mounted, tmp_path, monkeypatch):
    shutil.copytree(home / "sample.zarr", tmp_path / "sample.zarr")
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)
    *steps, (last, expected) = RECIPES[tool]
    assert steps and last == "text", "a recipe ends with what it prints"
    printed = ""
    for language, text in steps:
        code = text.replace("/mnt/z", str(mounted.path))
        if language == "c":
            (tmp_path / "main.c").write_text(code)
        elif language == "sh":
            printed += run(["bash", "-euo", "pipefail", "-c", code], tmp_path)
        else:
            printed += run([python_for(code), "-c", code], tmp_path)
    assert printed.split() == expected.split()


def python_for(code):
    if "import torch" not in code:
        return sys.executable
    if sys.executable == TORCH_PYTHON:
        pytest.importorskip("torch")
    return TORCH_PYTHON


def test_picture_script(zarrfs_bin, tmp_path):
    run([sys.executable, DOCS / "images/make_picture.py", zarrfs_bin, "out.png"], tmp_path)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
