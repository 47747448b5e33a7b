"""A line of the benchmark's table, and the comparisons that make one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from bench.jobs import Job
from bench.peers import LIBRARIES
from bench.runner import Runner, Sample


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


def pace(job: Job, sample: Sample) -> str:
    """Return a sample's rate, or its time if that says more."""
    if job.streams:
        return f"{job.nbytes / sample.seconds / 1e9:.2f} GB/s"
    return f"{sample.seconds * 1e3:.2f} ms"


def faster(run: Runner, job: Job, ours: Sample, target: float, *rivals: str) -> Line:
    """Compare our rate with that of the quickest rival, by default of the libraries."""
    theirs = run.rivals(job, rivals or LIBRARIES)
    name = min(theirs, key=lambda rival: theirs[rival].seconds)
    detail = "; ".join([pace(job, ours), *(f"{r} {pace(job, s)}" for r, s in theirs.items())])
    return Line(
        job.name, f"rate / {name}", theirs[name].seconds / ours.seconds, target, detail=detail
    )


def slower(run: Runner, job: Job, ours: Sample, target: float, *rivals: str) -> Line:
    """Compare our time likewise."""
    rate = faster(run, job, ours, target, *rivals)
    measure = rate.measure.replace("rate", "time", 1)
    return Line(job.name, measure, 1 / rate.value, target, at_most=True, detail=rate.detail)


def decoded(sample: Sample) -> int:
    """Return how many bytes the mount decoded."""
    return int(sample.status["bytes_decoded_gpu"] + sample.status["bytes_decoded_cpu"])


def waste(run: Runner, job: Job, needed: int, target: float) -> Line:
    """Compare what one run decodes with what it needs."""
    sample = run.median(job, run.devices[0], 1)
    detail = f"{decoded(sample) / 1e6:.0f} MB in {sample.seconds * 1e3:.0f} ms"
    ratio = decoded(sample) / needed
    return Line(job.name, "decoded / needed", ratio, target, at_most=True, detail=detail)
