"""Puts the machine's free memory in the same state for every timed run.

A virtual machine may hand free pages back to its host within seconds. Touching one of those takes
20 to 50 times as long as touching a page that was freed just before, so a contender's rate would
depend on who ran ahead of it.
"""

from __future__ import annotations

import mmap
import os

import numpy as np

from bench.workloads import CORES, in_threads

_MOST = 8 << 30


def refresh(data_bytes: int) -> None:
    """Touch and free more memory than a run over that much data takes."""
    free = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
    block = np.empty(min(3 * data_bytes, _MOST, free // 2), np.uint8)
    in_threads(lambda pages: pages.fill(1), np.array_split(block[:: mmap.PAGESIZE], CORES))
