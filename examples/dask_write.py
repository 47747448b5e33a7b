"""Dask workers, each with its own mount of one store, write slices of an array and read it back.

usage: python examples/dask_write.py s3://BUCKET/NAME.zarr [SCHEDULER]

Without a scheduler's address, it starts three workers on this machine.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import slices
from distributed import Client, WorkerPlugin, get_worker

TASKS = 12


class Mounted(WorkerPlugin):
    """Keeps the store mounted on every worker, including those that join later."""

    name = "zarrfs"

    def __init__(self, store: str) -> None:
        self.store = store

    def setup(self, worker: Any) -> None:
        self.directory = slices.mount(self.store)

    def teardown(self, worker: Any) -> None:
        slices.unmount(self.directory)


def directory_of(worker: Any) -> Path:
    return Path(worker.plugins[Mounted.name].directory)


def write(task: int) -> None:
    slices.write(directory_of(get_worker()), slices.share(task, TASKS))


def check(dask_worker: Any) -> bool:
    return slices.check(directory_of(dask_worker))


def connect(scheduler: str | None) -> Any:
    cluster = {"n_workers": 3, "host": "127.0.0.1", "dashboard_address": None}
    client: Any = Client  # Its methods have no type annotations.
    return client(scheduler) if scheduler else client(**cluster)


def main(store: str, scheduler: str | None = None) -> None:
    slices.create(store)
    with connect(scheduler) as client:
        client.upload_file(slices.__file__)
        client.register_plugin(Mounted(store))
        try:
            client.gather(client.map(write, range(TASKS), pure=False))
            right = list(client.run(check).values())
        finally:
            client.unregister_worker_plugin(Mounted.name)
    print(f"{sum(right)} of {len(right)} workers read back the whole array")
    sys.exit(not all(right))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
