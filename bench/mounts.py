"""A real mount whose daemon is our child, and what it costs."""

from __future__ import annotations

import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_START_SECONDS = 60


class MountError(Exception):
    """A zarrfs command failed."""


class Mount:
    """One mount, ready to serve: its GPU worker, if it has one, has started."""

    def __init__(self, binary: str, store: Path, home: Path, flags: Sequence[str]) -> None:
        """Mount `store` under `home`, a directory that also takes the log."""
        self.store, self.path = store, home / "mnt"
        self._binary, self._log = binary, home / "log"
        self.path.mkdir()
        with self._log.open("wb") as log:
            command = [binary, "mount", "-f", *flags, str(store), str(self.path)]
            self._daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            worker = self._wait_until_ready()["gpu"].get("worker_pid")
            self._processes = [pid for pid in (self._daemon.pid, worker) if pid]
            self._cuda_bytes = sum(
                _kilobytes(p, "smaps_rollup", "Pss") for p in self._processes[1:]
            )
        except BaseException:
            self._abandon()
            raise

    def status(self) -> dict[str, Any]:
        """Return what `zarrfs status --json` says."""
        status: dict[str, Any] = json.loads(self._command("status", "--json"))
        return status

    def cpu_seconds(self) -> float:
        """Return the CPU time that the daemon and its worker have used."""
        stats = (
            Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in self._processes
        )
        ticks = sum(int(field) for stat in stats for field in stat.split()[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def peak_bytes(self) -> int:
        """Return the most memory that was resident, less what CUDA took to start.

        Proportional sizes count the arena, which both processes map, once.
        """
        daemon = self._processes[0]
        released = _kilobytes(daemon, "status", "VmHWM") - _kilobytes(daemon, "status", "VmRSS")
        resident = sum(_kilobytes(p, "smaps_rollup", "Pss") for p in self._processes)
        return resident + released - self._cuda_bytes

    def log_tail(self) -> str:
        """Return the end of the daemon's log."""
        return self._log.read_text(errors="replace")[-1500:].strip()

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        """Kill the daemon if the body overruns, which frees every reader that waits on it."""
        timer = threading.Timer(seconds, self._daemon.kill)
        timer.start()
        try:
            yield
        except (OSError, subprocess.SubprocessError) as error:
            cause = f"no end after {seconds:g} s" if timer.finished.is_set() else error
            raise MountError(f"{cause}; the log ends: {self.log_tail()}") from error
        finally:
            timer.cancel()

    def close(self) -> None:
        """Unmount, by force if need be. Only a clean unmount returns normally."""
        try:
            self._command("unmount")
            self._daemon.wait(_START_SECONDS)
        except BaseException:
            self._abandon()
            raise

    def _wait_until_ready(self) -> dict[str, Any]:
        give_up = time.monotonic() + _START_SECONDS
        while self._daemon.poll() is None and time.monotonic() < give_up:
            if os.path.ismount(self.path):
                with suppress(MountError):
                    if (status := self.status())["gpu"]["state"] != "starting":
                        return status
            time.sleep(0.03)
        raise MountError(f"the mount did not start: {self.log_tail()}")

    def _command(self, verb: str, *flags: str) -> str:
        command = [self._binary, verb, *flags, str(self.path)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_START_SECONDS, check=False
        )
        if done.returncode:
            raise MountError(f"zarrfs {verb}: {done.stderr.strip()}")
        return done.stdout

    def _abandon(self) -> None:
        self._daemon.kill()
        self._daemon.wait()
        lazily = ["umount", "-l"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
        subprocess.run([*lazily, str(self.path)], capture_output=True, check=False)


def _kilobytes(pid: int, file: str, field: str) -> int:
    """Return, in bytes, a field that a /proc file gives in kB."""
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(text.split(f"\n{field}:")[1].split()[0]) << 10
