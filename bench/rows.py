"""The table: what each row measures, and its targets."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bench.gpu_jobs import Crops, ToGPU
from bench.jobs import Dd, Element, Job, Load, Mapped, Readers, Save, SaveNew, Writers
from bench.peers import PLAIN, TENSORSTORE, ZARR
from bench.runner import Runner, Sample, middle
from bench.workloads import MIB

_THREADS = 12
_OVERHEAD = 256 * MIB  # of memory, beyond the budgets
_IDLE_SECONDS = 2
_ELEMENTS = 41


@dataclass(frozen=True)
class Line:
    """One measured value beside its target."""

    work: str
    measure: str
    value: float
    target: float
    at_most: bool = False
    detail: str = ""

    @property
    def holds(self) -> bool:
        """Whether the target is met."""
        return self.value <= self.target if self.at_most else self.value >= self.target


Lines = Iterator[Line]


def _pace(job: Job, sample: Sample) -> str:
    if job.streams:
        return f"{job.nbytes / sample.seconds / 1e9:.2f} GB/s"
    return f"{sample.seconds * 1e3:.2f} ms"


def _faster(run: Runner, job: Job, ours: Sample, target: float, *rivals: str) -> Line:
    """Compare our rate with that of the quickest rival."""
    name = min(rivals, key=lambda rival: run.median(job, rival).seconds)
    detail = [_pace(job, ours), *(f"{r} {_pace(job, run.median(job, r))}" for r in rivals)]
    ratio = run.median(job, name).seconds / ours.seconds
    return Line(job.name, f"rate / {name}", ratio, target, detail="; ".join(detail))


def _decoded(sample: Sample) -> int:
    return int(sample.status["bytes_decoded_gpu"] + sample.status["bytes_decoded_cpu"])


def _load(run: Runner) -> Lines:
    job = Load(run.data("seed"))
    ours = run.on_all_devices(job)
    yield _faster(run, job, ours, 0.85, PLAIN)
    yield _faster(run, job, ours, 1.4, ZARR)


def _one_reader(run: Runner) -> Lines:
    for name in ("field", "volume"):
        dd, mapped = Dd(run.data(name)), Mapped(run.data(name))
        yield _faster(run, dd, run.on_all_devices(dd), 0.75, PLAIN)
        yield _faster(run, mapped, run.on_all_devices(mapped), 1.5, ZARR)


def _seed_readers(run: Runner) -> Lines:
    job = Readers(run.data("seed", 20), _THREADS)
    ours = run.on_all_devices(job)
    yield _faster(run, job, ours, 3, TENSORSTORE)
    costs = [s.cpu_seconds for s in (ours, run.median(job, TENSORSTORE))]
    detail = "{:.2f} s/GB; TensorStore {:.2f} s/GB".format(*(c / job.nbytes * 1e9 for c in costs))
    ratio = costs[0] / max(costs[1], 0.01)  # the clock's step
    yield Line(job.name, "CPU time / TensorStore", ratio, 1 / 3, at_most=True, detail=detail)
    yield _faster(run, job, ours, 2, "cpu")


def _other_readers(run: Runner) -> Lines:
    for name in ("field", "volume"):
        job = Readers(run.data(name, 4), _THREADS)
        yield _faster(run, job, run.on_all_devices(job), 1.5, TENSORSTORE)


def _writers(run: Runner) -> Lines:
    job = Writers(run.data("seed", 20), _THREADS)
    yield _faster(run, job, run.on_all_devices(job), 1.5, TENSORSTORE)


def _save(run: Runner) -> Lines:
    job, new = Save(run.data("seed")), SaveNew(run.data("seed"))
    yield _faster(run, job, run.on_all_devices(job), 1.5, ZARR)
    ours, theirs = run.median(new, run.devices[0], run.side_repeats), run.median(job, ZARR)
    yield Line(
        new.name, f"rate / {ZARR}", theirs.seconds / ours.seconds, 1.5, detail=_pace(new, ours)
    )


def _latency(run: Runner) -> Lines:
    for name in ("seed", "field", "volume"):
        job = Element(run.data(name), _ELEMENTS)
        ours, theirs = run.on_all_devices(job), run.median(job, TENSORSTORE)
        detail = f"{_pace(job, ours)}; TensorStore {_pace(job, theirs)}"
        chunk_bytes = math.prod(job.data.workload.chunks) * job.data.tile.itemsize
        detail += f"; {_decoded(ours) / chunk_bytes / _ELEMENTS:.1f} chunks decoded a read"
        ratio = ours.seconds / theirs.seconds
        yield Line(job.name, "latency / TensorStore", ratio, 1.2, at_most=True, detail=detail)


def _small_machine(run: Runner) -> Lines:
    for name in ("seed", "field"):
        for job in (Load(run.data(name)), Save(run.data(name))):
            ours = run.median(job, "cpu", run.repeats) if run.gpu else run.on_all_devices(job)
            yield _faster(run, job, ours, 1, TENSORSTORE, ZARR)


def _auto(run: Runner) -> Lines:
    """Judge `auto` on every job that an earlier row ran on several devices."""
    for job in run.jobs.values():
        samples = run.samples[job.name]
        rivals = {name: middle(samples[name]) for name in ("gpu", "cpu") if samples[name]}
        if samples["auto"] and rivals:
            ours, best = middle(samples["auto"]), min(rivals, key=lambda name: rivals[name].seconds)
            detail = "; ".join(f"{k} {_pace(job, s)}" for k, s in ({"auto": ours} | rivals).items())
            ratio = rivals[best].seconds / ours.seconds
            yield Line(job.name, f"auto's rate / {best}", ratio, 0.9, detail=detail)


def _slabs(run: Runner) -> Lines:
    def excess(job: Job, target: float) -> Line:
        sample = run.median(job, run.devices[0], 1)
        # Not bytes_served, which the kernel's own read-ahead inflates.
        ratio = _decoded(sample) / job.nbytes
        return Line(job.name, "decoded / served", ratio, target, at_most=True)

    yield excess(Load(run.data("seed")), 1.1)
    yield excess(Dd(run.data("field")), 1.1)
    yield excess(Dd(run.data("volume")), 1.1)
    yield excess(Readers(run.data("seed", 20), _THREADS), 1.1)
    yield excess(Readers(run.data("field", 4), _THREADS), 1.1)
    series = Dd(run.data("series"), "--cache", f"{max(16, round(256 * run.scale))}M")
    yield excess(series, 3)
    ours, theirs = (run.median(series, name, run.side_repeats) for name in (run.devices[0], ZARR))
    detail = f"{ours.seconds:.2f} s; {ZARR} {theirs.seconds:.2f} s"
    ratio = ours.seconds / theirs.seconds
    yield Line(series.name, f"time / {ZARR}", ratio, 4, at_most=True, detail=detail)


def _cost(run: Runner) -> Lines:
    def resident(job: Job, budgets: int) -> Line:
        peak = run.median(job, run.devices[0], 1).peak_bytes or 0
        return Line(job.name, "resident MiB", peak / MIB, (budgets + _OVERHEAD) / MIB, at_most=True)

    flags = ("--cache", "512M", "--gpu-memory", "2G")
    # With less data, the readers end before all of their slabs have been resident at once.
    jobs = [Readers(run.data("seed", copies), 4, *flags) for copies in (5, 50)]
    small, large = (run.median(job, run.devices[0], 1) for job in jobs)
    name, growth = jobs[1].name, (large.peak_bytes or 0) / (small.peak_bytes or 1)
    yield Line(name, "time / a tenth's", large.seconds / small.seconds, 11, at_most=True)
    yield Line(name, "memory / a tenth's", growth, 1.2, at_most=True)
    yield resident(jobs[1], 512 * MIB)
    if run.gpu:
        yield Line(name, "GPU MiB", large.status["gpu"]["memory_bytes"] / MIB, 2048, at_most=True)
    writers = Writers(run.data("seed", 20), 4, "--cache", "256M", "--dirty", "512M")
    yield resident(writers, 768 * MIB)
    yield from _idle(run)


def _idle(run: Runner) -> Lines:
    job = Element(run.data("seed"), 1)
    with run.mounted(job, run.devices[0]) as mount, mount.deadline(run.timeout):
        job.check(job.with_files(mount.path), mount.store, mount.path, thorough=True)
        time.sleep(0.5)  # for read-ahead to end
        before = mount.cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        busy = (mount.cpu_seconds() - before) / _IDLE_SECONDS
        pinned = mount.status()["gpu"]["pinned_bytes"]
    yield Line(job.name, "pinned MiB", pinned / MIB, _OVERHEAD / MIB, at_most=True)
    yield Line("idle after that", "% of a core", 100 * busy, 1, at_most=True)


def _gpu_share(run: Runner) -> Lines:
    load = Load(run.data("seed"))
    yield _faster(run, load, run.median(load, "gpu"), 1, ZARR)
    for job in (load, Dd(run.data("field")), Dd(run.data("volume"))):
        sample = run.median(job, "gpu", 1)
        share = sample.status["bytes_decoded_gpu"] / _decoded(sample)
        yield Line(job.name, "share decoded by the GPU", share, 0.9, detail=_pace(job, sample))


def _delivered(run: Runner, job: Job, target: float, *rivals: str) -> Lines:
    """Time requests with a cold cache on a mount that is in use, as a training job's is.

    A mount's first requests also pay for pinning its cache.
    """
    first, cold, again = run.on_one_mount(job, run.devices[0])
    if cold[-1].status["bytes_fetched"] < 0.99 * (1 + len(cold)) * first.status["bytes_fetched"]:
        raise AssertionError("the cache was not cold")
    crossed = again.status["bytes_downloaded"]
    yield Line(job.name, "bytes copied to the host", crossed, 0, at_most=True)
    line = _faster(run, job, middle(cold), target, *rivals)
    others = f"a new mount {_pace(job, first)}; a warm cache {_pace(job, again)}"
    yield replace(line, detail=f"{line.detail}; {others}")


def _deliver(run: Runner) -> Lines:
    return _delivered(run, ToGPU(run.data("seed", 5)), 7, TENSORSTORE, ZARR)


def _crops(run: Runner) -> Lines:
    return _delivered(run, Crops(run.data("volume"), 3), 3, TENSORSTORE)


# In the order of running: the later rows reuse what the earlier ones measured.
ROWS: dict[str, Callable[[Runner], Lines]] = {
    "1": _load,
    "2": _one_reader,
    "3": _seed_readers,
    "4": _other_readers,
    "5": _writers,
    "6": _save,
    "7": _latency,
    "8": _small_machine,
    "9": _auto,
    "gpu": _gpu_share,
    "deliver": _deliver,
    "crops": _crops,
    "slab": _slabs,
    "cost": _cost,
}
ROWS_WITH_GPU = [row for row in ROWS if row != "8"]
ROWS_WITHOUT_GPU = ["7", "8", "9"]
