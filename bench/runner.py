"""Times jobs, and remembers the samples so that works can share them.

Every zarrfs sample of file reads and writes has a fresh mount. A round mounts once for each
device and then times them in turn, while nothing else runs. Checks, unmounts and the next round's
mounts overlap.
"""

from __future__ import annotations

import math
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from bench import memory
from bench.jobs import Job
from bench.mounts import Mount, MountError
from bench.peers import PEERS, PLAIN
from bench.workloads import IMAGECODECS, WORKLOADS, Dataset, ImagecodecsDataset, in_threads

DEVICES = ("auto", "gpu", "cpu")
EARLIER = "earlier zarrfs"  # runs as a device does
_FAR_BEHIND = 3  # times another's time, which no thread count or luck makes up


@dataclass
class Sample:
    """One timed run."""

    seconds: float
    cpu_seconds: float
    threads: int | None = None  # of a peer
    peak_bytes: int | None = None  # of a mount
    status: dict[str, Any] = field(default_factory=dict)


@dataclass
class Runner:
    """The settings of one benchmark run, and all that it has measured."""

    binary: str
    root: Path
    scale: float
    repeats: int
    side_repeats: int  # for every device but the first
    flags: Sequence[str]
    timeout: float
    only: Sequence[str] = ()  # the workloads to run, if not all
    earlier: str | None = None  # another binary
    devices: Sequence[str] = ()
    jobs: dict[str, Job] = field(default_factory=dict)
    samples: dict[str, dict[str, list[Sample]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    def data(self, workload: str, copies: int = 1) -> Dataset:
        """Return a dataset at this run's scale."""
        root = self.root / f"scale-{self.scale:g}"
        if workload in IMAGECODECS:
            return ImagecodecsDataset(root, IMAGECODECS[workload].scaled(self.scale))
        return Dataset(root, WORKLOADS[workload].scaled(self.scale), copies)

    def wants(self, workload: str) -> bool:
        """Whether the workload is one of this run's."""
        return not self.only or workload in self.only

    def each(self, *workloads: str, copies: int = 1) -> list[Dataset]:
        """Return those of some datasets that this run wants."""
        return [self.data(name, copies) for name in workloads if self.wants(name)]

    @cached_property
    def gpu(self) -> str | None:
        """The name of the GPU that zarrfs can use."""
        with self._scratch() as home:
            (home / "store").mkdir()
            flags = ["--rw", *self.flags, "--device", "gpu"]
            try:
                mount = Mount(self.binary, home / "store", home, flags)
            except MountError as error:
                print(f"No GPU: {error}", flush=True)
                return None
            with ExitStack() as stack:
                stack.callback(mount.close)
                return str(mount.status()["gpu"].get("device"))

    def median(self, job: Job, contender: str, repeats: int | None = None) -> Sample:
        """Return the run of median time, running the job as often as is still needed."""
        if repeats is None:
            side = contender in DEVICES and contender != self.devices[0]
            repeats = self.side_repeats if side else self.repeats
        samples = self._samples_of(job)[contender]
        if contender in DEVICES and job.mounts:
            self._run_mounts(job, {contender: repeats})
        while len(samples) < repeats:
            samples.append(self._run_other(job, contender, samples))
        return middle(samples)

    def rivals(self, job: Job, names: Sequence[str]) -> dict[str, Sample]:
        """Return each one's median, or its only run if that was far behind another's median."""
        found: dict[str, Sample] = {}
        for name in names:
            samples = self._samples_of(job)[name]
            lost = _FAR_BEHIND * min((s.seconds for s in found.values()), default=math.inf)
            if name in PEERS and not samples:
                samples.append(self._probe(job, name, lost))
            found[name] = (
                samples[0] if samples and samples[0].seconds > lost else self.median(job, name)
            )
        return found

    def on_all_devices(self, job: Job) -> Sample:
        """Run the job on every device, and return the first one's median."""
        first, *others = self.devices
        repeats = {first: self.repeats} | dict.fromkeys(others, self.side_repeats)
        self._run_mounts(job, repeats | ({EARLIER: self.repeats} if self.earlier else {}))
        return self.median(job, first)

    def on_one_mount(self, job: Job, device: str) -> tuple[Sample, list[Sample], Sample]:
        """Run the job on a single mount, in which the dataset has many names.

        Return the mount's first run, those on names that it had not read, and a repeat of the last.
        """
        names = [str(n) for n in range(1 + self.repeats)]
        runs = []
        with self._scratch() as home:
            for name in names:
                (home / "store" / name).mkdir(parents=True)
                (home / "store" / name / "array").symlink_to(job.prepare(home))
            mount = Mount(self.binary, home / "store", home, [*self.flags, "--device", device])
            with closing(mount):
                for name in [*names, names[-1]]:
                    sample, result = self._time_mount(job, mount, name)
                    job.check(result, mount.store, mount.path, thorough=False)
                    runs.append(sample)
                    del result
        first, *cold, again = runs
        self._samples_of(job)[device] += cold
        return first, cold, again

    @contextmanager
    def mounted(self, job: Job, device: str) -> Iterator[Mount]:
        """Mount the store of one run of a job."""
        with self._scratch() as home:
            binary = self.binary
            if self.earlier and device == EARLIER:
                binary, device = self.earlier, self.devices[0]
            flags = [*self.flags, *job.flags, "--device", device]
            mount = Mount(binary, job.prepare(home), home, flags)
            try:
                yield mount
            except BaseException:
                with suppress(MountError):  # the first error says more
                    mount.close()
                raise
            mount.close()

    def _samples_of(self, job: Job) -> dict[str, list[Sample]]:
        self.jobs[job.name] = job
        return self.samples[job.name]

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        self.root.mkdir(parents=True, exist_ok=True)
        home = Path(tempfile.mkdtemp(prefix="run-", dir=self.root))
        try:
            yield home
        finally:
            # Freeing gigabytes of tmpfs takes seconds on one thread.
            in_threads(shutil.rmtree, home.glob("out.zarr/c/*/"))
            shutil.rmtree(home / "out.zarr", ignore_errors=True)
            with suppress(OSError):  # never reach into a mount that would not end
                (home / "mnt").rmdir()
            if "mnt" not in os.listdir(home):
                shutil.rmtree(home)

    def _run_other(self, job: Job, contender: str, earlier: list[Sample]) -> Sample:
        if contender == PLAIN:
            with self._scratch() as home:
                job.prepare(home)
                return _timed(job, lambda: job.with_files(job.data.plain))[0]
        if contender in DEVICES:
            with self._scratch() as home:
                store, command = job.prepare(home), [self.binary, "--device", contender]
                sample, result = _timed(job, lambda: job.with_command(command, store))
                job.check(result, store, None, thorough=not earlier)
                return sample
        if earlier:
            return self._run_peer(job, contender, earlier[0].threads or 1)
        return self._probe(job, contender, math.inf)

    def _probe(self, job: Job, name: str, lost: float) -> Sample:
        """Return a peer's best of one run at each thread count, or its first if that is lost."""
        first, *others = PEERS[name].thread_counts
        best = self._run_peer(job, name, first)
        runs = [] if best.seconds > lost else [self._run_peer(job, name, n) for n in others]
        return min([best, *runs], key=lambda s: s.seconds)

    def _run_peer(self, job: Job, name: str, threads: int) -> Sample:
        with self._scratch() as home:
            store = job.prepare(home)
            peer = PEERS[name](job.data, store, threads)
            sample, result = _timed(job, lambda: job.with_peer(peer))
            job.check(result, store, None, thorough=False)
        sample.threads = threads
        return sample

    def _run_mounts(self, job: Job, repeats: Mapping[str, int]) -> None:
        samples = self._samples_of(job)
        missing = {device: count - len(samples[device]) for device, count in repeats.items()}
        rounds = [[d for d in missing if missing[d] > n] for n in range(max(missing.values()))]
        if not rounds:
            return
        for devices in rounds[1::2]:
            devices.reverse()  # whoever is timed first shares the machine with the last clean-up
        with self._scratch() as home:
            job.prepare(home)  # makes the data before several threads ask for it
        with ExitStack() as cleanup, ThreadPoolExecutor(2 * len(repeats)) as pool:
            finishing: list[Future[None]] = []
            for devices in rounds:
                stacks = [cleanup.enter_context(ExitStack()) for _ in devices]
                mounting = [
                    pool.submit(stack.enter_context, self.mounted(job, device))
                    for stack, device in zip(stacks, devices, strict=True)
                ]
                mounts = [future.result() for future in mounting]
                _wait(finishing)
                timed = [self._time_mount(job, mount) for mount in mounts]
                finishing = [
                    pool.submit(self._finish, job, samples[device], stack, mount, *run)
                    for device, stack, mount, run in zip(
                        devices, stacks, mounts, timed, strict=True
                    )
                ]
            _wait(finishing)

    def _time_mount(self, job: Job, mount: Mount, group: str = "") -> tuple[Sample, Any]:
        with mount.deadline(self.timeout):
            before = mount.cpu_seconds()
            sample, result = _timed(job, lambda: job.with_files(mount.path / group))
            sample.cpu_seconds += mount.cpu_seconds() - before
            sample.peak_bytes, sample.status = mount.peak_bytes(), mount.status()
        return sample, result

    def _finish(
        self, job: Job, samples: list[Sample], stack: ExitStack, mount: Mount, *run: Any
    ) -> None:
        """Check a run and unmount. Only a run that was right becomes a sample."""
        sample, result = run
        with stack, mount.deadline(self.timeout):
            job.check(result, mount.store, mount.path, thorough=not samples)
        samples.append(sample)


def middle(samples: Sequence[Sample]) -> Sample:
    """Return the sample of median time; of an even number, the quicker of the middle two."""
    seconds = statistics.median_low(sample.seconds for sample in samples)
    return next(sample for sample in samples if sample.seconds == seconds)


def _wait(futures: list[Future[None]]) -> None:
    for future in futures:
        future.result()


def _timed(job: Job, work: Callable[[], Any]) -> tuple[Sample, Any]:
    memory.refresh(job.nbytes if job.streams else job.data.nbytes // 10)
    cpu, start = sum(os.times()[:4]), time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    return Sample(job.seconds(result, elapsed), sum(os.times()[:4]) - cpu), result
