"""What users do, and how fast or cheap each should be. `--help` shows the first lines."""

from __future__ import annotations

import importlib.util
import math
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from bench import gpu_jobs, jobs, parts, tools
from bench.jobs import Dd, Element, Job, Load, Readers, Writers
from bench.lines import Line, Lines, decoded, faster, pace, slower, waste
from bench.parts import PARTS, Part
from bench.peers import LIBRARIES, PEERS, PLAIN, TENSORSTORE
from bench.runner import EARLIER, Runner, Sample, middle
from bench.workloads import CORES, IMAGECODECS, LAYOUTS, MIB, Dataset

_THREADS = 12
_OVERHEAD = 256 * MIB  # of memory, beyond the budgets
_IDLE_SECONDS = 2
_ELEMENTS = 41
_FEW_CORES = 4
_CROPS = Part("brain", "768 crops", 768, lambda _, chunk: chunk)
_SAMPLES = Part("samples", "256 samples", 256, lambda _, chunk: chunk)


def _ours(run: Runner, job: Job) -> Sample:
    return run.median(job, run.devices[0])


def _each(run: Runner, *wanted: Part) -> Iterator[tuple[Dataset, Part]]:
    for part in (part for part in wanted if run.wants(part.layout)):
        yield run.data(part.layout), replace(part, count=math.ceil(part.count * run.scale**0.5))


def _whole(run: Runner) -> Lines:
    """A whole array through the Python package."""
    target = 1 if not run.gpu else 2 if CORES <= _FEW_CORES else 1.25
    for job in map(jobs.Whole, run.each(*LAYOUTS)):
        yield faster(run, job, _ours(run, job), target)


def _parts(run: Runner) -> Lines:
    """A series, region, plane, windows, crops or samples through the package."""
    for data, part in _each(run, *PARTS):
        job = parts.Parts(data, part)
        yield slower(run, job, _ours(run, job), 1.1)


def _batch(run: Runner) -> Lines:
    """Many samples in one call."""
    for data, part in _each(run, _SAMPLES):
        job = parts.Batch(data, part)
        yield faster(run, job, _ours(run, job), 1.5)


def _load(run: Runner) -> Lines:
    """np.load of a whole array."""
    for job in map(Load, run.each("seed", "field")):
        yield faster(run, job, run.on_all_devices(job), 1)


def _scan(run: Runner) -> Lines:
    """One reader goes through a file: numpy, h5py, dd or a mapping."""
    job: Job
    for data in run.each(*LAYOUTS):
        for job in (Load(data), jobs.Hdf5(data))[: 2 if importlib.util.find_spec("h5py") else 1]:
            yield faster(run, job, _ours(run, job), 0.8, PLAIN)
    for data in run.each("field", "volume"):
        for job in (Dd(data), jobs.Mapped(data)):
            yield faster(run, job, run.on_all_devices(job), 0.8, PLAIN)


def _readers(run: Runner) -> Lines:
    """Twelve readers share a file."""
    for data in run.each("seed", copies=20) + run.each("field", "volume", copies=4):
        job = Readers(data, _THREADS)
        ours = run.on_all_devices(job)
        yield faster(run, job, ours, 2)
        least = min(sample.cpu_seconds for sample in run.rivals(job, LIBRARIES).values())
        ratio = ours.cpu_seconds / max(least, 0.01)  # the clock's step
        detail = f"{ours.cpu_seconds / job.nbytes * 1e9:.2f} s/GB"
        yield Line(job.name, "CPU time / a library's", ratio, 0.5, at_most=True, detail=detail)


def _element(run: Runner) -> Lines:
    """One element of a file, not cached."""
    for data in run.each("seed", "field", "volume"):
        job = Element(data, _ELEMENTS)
        yield slower(run, job, run.on_all_devices(job), 1.2, TENSORSTORE)


def _sparse(run: Runner) -> Lines:
    """Parts of a flat file, through a mapping or pread."""
    for data, part in _each(run, *PARTS):
        for job in (parts.Mapping(data, part), parts.Preads(data, part)):
            yield waste(run, job, job.touched(within=64 << 10), 1.25)
            spilled = run.median(job, run.devices[0], 1).status["bytes_spilled"]
            yield Line(job.name, "bytes spilled", spilled, 0, at_most=True)


def _epochs(run: Runner) -> Lines:
    """The same data mapped again and again, with --ttl forever."""
    rows = Part("brain", "200 rows", 200, lambda shape, _: (1, 1, shape[2]))
    for way, boxes, target in (parts.Epochs, _CROPS, 2), (parts.Reopening, rows, 5):
        for data, part in _each(run, boxes):
            job = way(data, part, "--ttl", "forever")
            yield slower(run, job, _ours(run, job), target, PLAIN)


def _selections(run: Runner) -> Lines:
    """np.load of a part that is named in the file's name."""
    for data, part in _each(run, *PARTS[:-2]):
        job = parts.Selections(data, part)
        ours, theirs, plain = (run.median(job, who) for who in (run.devices[0], TENSORSTORE, PLAIN))
        detail = f"{pace(job, ours)}; TensorStore {pace(job, theirs)}; {PLAIN} {pace(job, plain)}"
        ratio = (ours.seconds - plain.seconds) / theirs.seconds
        yield Line(job.name, "added time / TensorStore", ratio, 1.25, at_most=True, detail=detail)
        yield waste(run, job, job.touched(), 1.1)


def _tiled(run: Runner) -> Lines:
    """Parts and means of the tiled views, by those tools that are installed."""
    for way, module in (parts.Tiled, "h5py"), (parts.Xarray, "netCDF4"):
        for data, part in _each(run, *PARTS[:-2]) if importlib.util.find_spec(module) else ():
            job = way(data, part)
            yield waste(run, job, job.touched(), 1.5)
    for data in run.each(*LAYOUTS[:-1]):
        for tool in filter(shutil.which, tools.WINDOW_TOOLS):
            if "png" not in tool or data.workload.dtype == "uint16":
                window = tools.Window(data, tool)
                yield waste(run, window, window.touched(), 1.5)
                peak = window.peak_bytes / 1e6
                yield Line(window.name, "the tool's MB", peak, 200, at_most=True)
    for data in run.each("era", "arco"):
        for mean in (tools.Mean(data, tool) for tool in tools.MEAN_TOOLS if shutil.which(tool)):
            yield waste(run, mean, data.nbytes, 1.5)


def _codecs(run: Runner) -> Lines:
    """A whole array in a codec of imagecodecs, through the package."""
    for job in map(jobs.Whole, run.each(*IMAGECODECS)):
        yield faster(run, job, _ours(run, job), 1, *(name for name in PEERS if name != TENSORSTORE))


def _save(run: Runner) -> Lines:
    """One writer stores a whole array."""
    for job in map(jobs.Save, run.each("seed", "field")):
        yield faster(run, job, run.on_all_devices(job), 1)
    for new in map(jobs.SaveNew, run.each("seed")):
        ours, known = run.on_all_devices(new), _ours(run, jobs.Save(new.data))
        yield Line(
            new.name,
            "rate / to an array",
            known.seconds / ours.seconds,
            0.9,
            detail=pace(new, ours),
        )
    for data in run.each("era", "brain"):
        for job in (jobs.Save(data), jobs.Assign(data)):
            yield faster(run, job, _ours(run, job), 1)


def _writers(run: Runner) -> Lines:
    """Twelve writers share a file."""
    for data in run.each("seed", copies=20) + run.each("field", copies=4):
        job = Writers(data, _THREADS)
        yield faster(run, job, run.on_all_devices(job), 1, TENSORSTORE)


def _copy(run: Runner) -> Lines:
    """zarrfs copy into other chunks and another codec."""
    shapes = {"era": (20, 1 / 4, 1 / 4), "brain": (4 / 3, 4 / 3, 4 / 3)}  # in the old chunks
    for data in run.each(*shapes):
        chunks = zip(data.workload.chunks, shapes[data.name], strict=True)
        job = tools.Copy(data, tuple(math.ceil(size * factor) for size, factor in chunks))
        yield faster(run, job, _ours(run, job), 1.5 if run.gpu else 1, TENSORSTORE)


def _slabs(run: Runner) -> Lines:
    """What a scan decodes, also of chunks that cross the whole file."""
    for job in map(Dd, run.each("seed", "field", "volume")):
        yield waste(run, job, job.nbytes, 1.1)
    for data in run.each("series"):
        series = Dd(data, "--cache", f"{max(16, round(256 * run.scale))}M")
        yield slower(run, series, run.on_all_devices(series), 4)
        yield waste(run, series, series.nbytes, 3)


def _cost(run: Runner) -> Lines:
    """Memory, pinning and idle CPU."""
    if not run.wants("seed"):
        return

    def resident(job: Job, budgets: int) -> Line:
        peak = run.median(job, run.devices[0], 1).peak_bytes or 0
        return Line(job.name, "resident MiB", peak / MIB, (budgets + _OVERHEAD) / MIB, at_most=True)

    flags = ("--cache", "512M", "--gpu-memory", "2G")
    # With less data, the readers end before all of their slabs have been resident at once.
    runs = [Readers(run.data("seed", copies), 4, *flags) for copies in (5, 50)]
    small, large = (run.median(job, run.devices[0], 1) for job in runs)
    name, growth = runs[1].name, (large.peak_bytes or 0) / (small.peak_bytes or 1)
    yield Line(name, "time / a tenth's", large.seconds / small.seconds, 11, at_most=True)
    yield Line(name, "memory / a tenth's", growth, 1.2, at_most=True)
    yield resident(runs[1], 512 * MIB)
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


def _delivered(run: Runner, job: Job, target: float, *rivals: str) -> Lines:
    """Time requests with a cold cache on a mount that is in use, as a training job's is.

    A mount's first requests also pay for pinning its cache.
    """
    first, cold, again = run.on_one_mount(job, run.devices[0])
    if cold[-1].status["bytes_fetched"] < 0.99 * (1 + len(cold)) * first.status["bytes_fetched"]:
        raise AssertionError("the cache was not cold")
    crossed = again.status["bytes_downloaded"]
    yield Line(job.name, "bytes copied to the host", crossed, 0, at_most=True)
    line = faster(run, job, middle(cold), target, *rivals)
    others = f"a new mount {pace(job, first)}; a warm cache {pace(job, again)}"
    yield replace(line, detail=f"{line.detail}; {others}")


def _to_gpu(run: Runner) -> Lines:
    """Whole arrays, crops and samples into GPU memory."""
    for data in run.each(*LAYOUTS) + run.each("seed", copies=5):
        job, host = gpu_jobs.ToGPU(data), jobs.Whole(data)
        ours = _ours(run, job)
        theirs = min(sample.seconds for sample in run.rivals(host, LIBRARIES).values())
        yield Line(
            job.name, "rate / a library's to host", theirs / ours.seconds, 3, detail=pace(job, ours)
        )
    for data in run.each("volume"):
        yield from _delivered(run, gpu_jobs.Crops(data, 3), 3, TENSORSTORE)
    for data, part in _each(run, *PARTS[-2:]):
        there, here = (_ours(run, way(data, part)) for way in (gpu_jobs.PartsToGPU, parts.Parts))
        added = (there.seconds - here.seconds) / part.count * 1e3
        yield Line(f"{part.name}, {data.name}", "ms more than to the host", added, 1, at_most=True)
    for data, part in _each(run, _SAMPLES):
        batch = gpu_jobs.BatchToGPU(data, part)
        yield faster(run, batch, _ours(run, batch), 2)


def _loader(run: Runner) -> Lines:
    """An epoch of a PyTorch DataLoader, onto the GPU."""
    for data, part in _each(run, _CROPS):
        job = gpu_jobs.Epoch(data, part)
        yield faster(run, job, _ours(run, job), 3, TENSORSTORE)


def _from_gpu(run: Runner) -> Lines:
    """A whole array from GPU memory into a store."""
    for job in map(gpu_jobs.AssignFromGPU, run.each("era", "brain")):
        yield faster(run, job, _ours(run, job), 1.5)


def _devices(run: Runner) -> Lines:
    """The first device against the others, and against --earlier, on what has run."""
    for job in run.jobs.values():
        done = {name: middle(each) for name, each in run.samples[job.name].items() if each}
        for rivals in (
            [name for name in run.devices[1:] if name in done],
            [EARLIER] * (EARLIER in done),
        ):
            if rivals:
                best = min(rivals, key=lambda name: done[name].seconds)
                ratio, detail = (
                    done[best].seconds / done[run.devices[0]].seconds,
                    pace(job, done[best]),
                )
                yield Line(job.name, f"rate / {best}", ratio, 0.9, detail=detail)
        if "gpu" in done and job.streams and not job.writes:
            share = done["gpu"].status["bytes_decoded_gpu"] / decoded(done["gpu"])
            yield Line(job.name, "share of --device gpu", share, 0.9)


NEED_GPU = ("to-gpu", "loader", "from-gpu")
# In the order of running: the later ones reuse what the earlier ones measured.
WORKS: dict[str, Callable[[Runner], Lines]] = {
    work.__name__[1:].replace("_", "-"): work
    for work in (
        _whole, _parts, _batch, _load, _scan, _readers, _element, _sparse, _epochs, _selections,
        _tiled, _codecs, _save, _writers, _copy, _slabs, _cost, _to_gpu, _loader, _from_gpu,
        _devices,
    )
}  # fmt: skip
