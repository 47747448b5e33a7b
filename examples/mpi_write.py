"""MPI ranks, each with its own mount of one store, write slices of an array and read it back.

usage: mpiexec -n 4 python -m mpi4py examples/mpi_write.py s3://BUCKET/NAME.zarr

With `-m mpi4py`, an exception in one rank ends the job instead of leaving the rest at a barrier.
"""

import sys

import slices
from mpi4py import MPI


def main(store: str) -> None:
    world = MPI.COMM_WORLD
    if world.rank == 0:
        slices.create(store)
    world.Barrier()

    directory = slices.mount(store)
    try:
        slices.write(directory, slices.share(world.rank, world.size))
        world.Barrier()
        right = slices.check(directory)
    finally:
        slices.unmount(directory)

    agreed = world.allreduce(int(right))
    if world.rank == 0:
        print(f"{agreed} of {world.size} ranks read back the whole array")
    sys.exit(agreed != world.size)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
