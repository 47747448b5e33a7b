"""Puts the zarrfs command in the wheel.

It is that of ZARRFS_RELEASE, an unpacked tarball of packaging/build. Otherwise Go builds it, if
there are Go and the repository. Otherwise the wheel has none, and the package looks on PATH.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from setuptools import Command, setup
from setuptools.command.bdist_wheel import bdist_wheel

ROOT = Path(__file__).resolve().parents[1]
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}

release = Path(given) if (given := os.environ.get("ZARRFS_RELEASE")) else None
version, _, arch = (release.name if release else "0.1.0-linux-").rpartition("-linux-")


class BuildCommand(Command):
    """Stands in for build_scripts, whose directory is installed into bin/."""

    def initialize_options(self) -> None:
        self.build_dir = ""

    def finalize_options(self) -> None:
        self.build_dir = self.get_finalized_command("build").build_scripts

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        binary = Path(self.build_dir, "zarrfs").absolute()
        binary.parent.mkdir(parents=True, exist_ok=True)
        binary.unlink(missing_ok=True)
        if release:
            shutil.copy(release / "bin/zarrfs", binary)
        elif not build_with_go(binary):
            print("warning: the zarrfs command was not built; put one on PATH", file=sys.stderr)


def build_with_go(binary: Path) -> bool:
    if not shutil.which("go") or not (ROOT / "cmd/zarrfs").is_dir():
        return False
    command = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", str(binary), "./cmd/zarrfs"]
    environment = {**os.environ, "CGO_ENABLED": "0"}
    return subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode == 0


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        if release:  # The command asks nothing of glibc but its loader's functions.
            return "py3", "none", f"manylinux_2_17_{MACHINES[arch]}"
        if list(Path(self.get_finalized_command("build").build_scripts).glob("zarrfs")):
            return "py3", "none", f"linux_{os.uname().machine}"
        return "py3", "none", "any"

    def egg2dist(self, egginfo_path: str, distinfo_path: str) -> None:
        super().egg2dist(egginfo_path, distinfo_path)
        if release:  # with the licences of all that the command contains
            licenses = Path(distinfo_path, "licenses")
            licenses.mkdir(exist_ok=True)
            shutil.copy(release / "share/doc/zarrfs/copyright", licenses)


commands: dict[str, Any] = {"build_scripts": BuildCommand, "bdist_wheel": Wheel}
setup(
    version=version.removeprefix("zarrfs-").replace("~", "-"),
    scripts=["zarrfs"],
    cmdclass=commands,
)
