"""Run zarrfs beside TensorStore, zarr-python and an uncompressed file, and print the ratios.

All the workloads at once take about 70 GB of --dir; --only takes some. For a machine with fewer
cores, use `taskset`. The exit status is 1 if a work failed to run or read wrong bytes; a missed
target is only reported.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Collection
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.lines import Line
from bench.peers import PEERS, ZARR
from bench.runner import DEVICES, Runner, middle
from bench.workloads import CORES, IMAGECODECS, WORKLOADS
from bench.works import NEED_GPU, WORKS

_REPOSITORY = Path(__file__).resolve().parent.parent


def _list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [word for word in text.split(",") if word not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return text.split(",")

    return parse


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="works:\n"
        + "\n".join(f"  {name:11} {work.__doc__}" for name, work in WORKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--works", type=_list_of(WORKS), help="such as whole,parts (default: all that can run)")
    add("--only", type=_list_of(WORKLOADS | IMAGECODECS), default=[], help="such as era,brain")
    add("--earlier", type=os.path.abspath, help="another zarrfs to compare with")
    add("--devices", type=_list_of(DEVICES), help="the first is judged (default: all there are)")
    add("--repeats", type=int, default=5, help="runs whose median counts (default: 5)")
    add("--side-repeats", type=int, default=3, help="the same for the other devices (default: 3)")
    add("--scale", type=float, default=1.0, help="fraction of the data, for a dry run")
    add(
        "--dir",
        type=Path,
        default="/dev/shm/zarrfs-bench",
        help="keeps the workloads for next time",
    )
    add("--flags", type=shlex.split, default=[], help="for every mount, as --flags='--io direct'")
    add("--timeout", type=float, default=60, help="seconds after which one run fails (default: 60)")
    add("--json", type=Path, help="takes every sample; `python -m bench.chart` draws it")
    add(
        "--zarrfs",
        default=os.environ.get("ZARRFS_BIN"),
        help="default: $ZARRFS_BIN, or a new build",
    )
    return parser.parse_args()


def _binary(args: argparse.Namespace) -> str:
    if args.zarrfs:
        return str(Path(shutil.which(args.zarrfs) or args.zarrfs).resolve())
    path = str(_REPOSITORY / "build" / "zarrfs")
    subprocess.run(["go", "build", "-o", path, "./cmd/zarrfs"], cwd=_REPOSITORY, check=True)
    return path


def _host(run: Runner) -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    host = {"cpu": models[0] if models else platform.machine(), "cores": CORES, "gpu": run.gpu}
    versions = {name: metadata.version(name) for name in ("numpy", "tensorstore")}
    if ZARR in PEERS:
        versions["zarr"] = importlib.import_module("zarr").__version__
    return host | {"linux": platform.release()} | versions


def _show(work: str, line: Line) -> None:
    target = f"{'<=' if line.at_most else '>='} {line.target:.4g}"
    verdict = "ok" if line.holds else "MISS"
    cells = f"{work:10} {line.work:44} {line.measure:26} {line.value:8.2f} {target:8} {verdict:4}"
    print(f"{cells}  {line.detail}".rstrip(), flush=True)


def _measurements(run: Runner) -> list[dict[str, Any]]:
    return [
        {
            "work": job.name,
            "contender": contender,
            "gb_per_s": job.nbytes / middle(samples).seconds / 1e9 if job.streams else None,
            "samples": [asdict(sample) for sample in samples],
        }
        for job in run.jobs.values()
        for contender, samples in run.samples[job.name].items()
        if samples
    ]


def _run_work(run: Runner, work: str, report: dict[str, Any]) -> None:
    start = time.monotonic()
    try:
        for line in WORKS[work](run):
            _show(work, line)
            report["lines"].append({"of": work, **asdict(line), "holds": line.holds})
    except Exception as error:  # the other works are still worth having
        print(f"{work:10} FAILED: {error}", flush=True)
        report["failures"][work] = traceback.format_exc()
    report["seconds"][work] = round(time.monotonic() - start, 1)


def main() -> int:
    """Run the works that were asked for."""
    args = _arguments()
    sys.path.append(str(_REPOSITORY / "python"))
    side_repeats = min(args.side_repeats, args.repeats)
    run = Runner(
        _binary(args),
        args.dir.resolve(),
        args.scale,
        args.repeats,
        side_repeats,
        args.flags,
        args.timeout,
        args.only,
        args.earlier,
    )
    run.devices = args.devices or (DEVICES if run.gpu else ("auto",))
    works = args.works or [name for name in WORKS if run.gpu or name not in NEED_GPU]
    report: dict[str, Any] = {"command": sys.argv[1:], "host": _host(run)}
    report |= {"lines": [], "failures": {}, "seconds": {}}
    print(", ".join(f"{name} {value}" for name, value in report["host"].items()), flush=True)
    for work in (work for work in WORKS if work in works):
        _run_work(run, work, report)
        if args.json:
            args.json.write_text(json.dumps(report | {"measurements": _measurements(run)}))
    held = sum(line["holds"] for line in report["lines"])
    print(f"{held} of {len(report['lines'])} targets hold; seconds by work: {report['seconds']}")
    return 1 if report["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
