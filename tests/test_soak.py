"""A short run of bench/soak."""

import os
import re
import subprocess
from pathlib import Path


def test_short_soak(zarrfs_bin, tmp_path):
    device = re.search(r"--device[ =](\w+)", os.environ.get("ZARRFS_TEST_FLAGS", ""))
    command = ["go", "run", "./bench/soak", "-binary", zarrfs_bin, "-dir", tmp_path]
    command += ["-duration", "20s", "-size", "16", "-cache", "32", "-dirty", "8"]
    command += ["-device", device[1] if device else "auto"]
    root = Path(__file__).parent.parent
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
