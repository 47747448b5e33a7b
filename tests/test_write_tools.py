"""Each tool leaves the array that it leaves in a plain file."""

import io
import shutil
import subprocess
from types import SimpleNamespace

import numcodecs
import numpy as np
import pytest
from writing import assert_no_leftovers, assert_stored, eventually, little, make, sample
from zarr.codecs import BloscCodec, BytesCodec, TransposeCodec

SHAPE = (150, 170)
DTYPE = np.dtype("<i4")
# A fill value other than zero shows whether holes became zeros.
LAYOUTS = {
    "v3": {"chunks": (40, 50)},
    "v2-F-big": {
        "chunks": (64, 33),
        "zarr_format": 2,
        "order": "F",
        "compressors": numcodecs.Blosc("lz4"),
    },
    "sharded": {
        "chunks": (20, 30),
        "shards": (80, 90),
        "filters": TransposeCodec(order=(1, 0)),
        "serializer": BytesCodec(endian="big"),
        "compressors": BloscCodec(cname="zstd", shuffle="bitshuffle"),
    },
}
OLD, NEW = sample(SHAPE, DTYPE, 1), sample(SHAPE, DTYPE, 2)


def encoded(data, view):
    if view == "raw":
        return data.tobytes()
    out = io.BytesIO()
    np.save(out, data)
    return out.getvalue()


def mapped(mode, flush):
    def tool(job):
        array = np.memmap(job.target, DTYPE, mode, offset=len(job.header), shape=SHAPE)
        array[30:100, 7:120] = NEW[30:100, 7:120]
        if flush:
            array.flush()

    return tool


def open_memmap(mode):
    def tool(job):
        array = np.lib.format.open_memmap(job.target, mode, DTYPE, SHAPE)
        array[30:100, 7:120] = NEW[30:100, 7:120]

    return tool


def shell(command):
    def tool(job):
        words = ["sh", "-ec", command, "sh", job.source, job.target, job.sparse]
        subprocess.run(words, check=True, timeout=60)

    return tool


# In commands, $1 is a file with the new content, $2 the target, and $3 is $1 with holes.
TOOLS = {
    "memmap-r+": mapped("r+", flush=True),
    "memmap-r+-unflushed": mapped("r+", flush=False),
    "shutil.copy": lambda job: shutil.copy(job.source, job.target),
    "shutil.copy2": lambda job: shutil.copy2(job.source, job.target),
    "cp": shell('cp "$1" "$2"'),
    "cp-p": shell('cp -p "$1" "$2"'),
    "cp-sparse": shell('cp --sparse=always "$3" "$2"'),
    "dd": shell('dd if="$1" of="$2" status=none'),
    "dd-seek": shell('dd if="$1" of="$2" bs=4k skip=3 seek=3 status=none'),
    "dd-notrunc": shell(
        'dd if="$1" of="$2" bs=1001 skip=9 seek=20 count=31 conv=notrunc status=none'
    ),
    "redirect": shell('cat "$1" > "$2"'),
    "append": shell('head -c 30001 "$1" > "$2"; tail -c +30002 "$1" >> "$2"'),
    "rsync": shell('rsync -I "$1" "$2"'),
    "rsync-a": shell('rsync -aI "$1" "$2"'),
    "rsync-inplace": shell('rsync -I --inplace "$1" "$2"'),
    "rsync-inplace-delta": shell('rsync -I --inplace --no-whole-file "$3" "$2"'),
    "rsync-inplace-sparse": shell('rsync -I --inplace --sparse "$3" "$2"'),
}
ONLY = {
    "raw": {
        "tofile": lambda job: NEW.tofile(job.target),
        "memmap-w+": mapped("w+", flush=True),
        "memmap-w+-unflushed": mapped("w+", flush=False),
    },
    "npy": {
        "np.save": lambda job: np.save(job.target, NEW),
        "open_memmap-r+": open_memmap("r+"),
        "open_memmap-w+": open_memmap("w+"),
    },
}
CASES = [(layout, view, tool) for layout in LAYOUTS for view in ONLY for tool in TOOLS | ONLY[view]]


@pytest.fixture(scope="module", params=["direct", "cached"])
def served(request, module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("tools")
    for case in CASES:
        old = OLD.astype(">i4") if case[0] == "v2-F-big" else OLD
        make(store / "_".join(case), old, fill_value=42, **LAYOUTS[case[0]])
    with module_mount(store, "--rw", "--io", request.param) as mounted:
        yield store, mounted
    assert_no_leftovers(store)


@pytest.mark.parametrize(("layout", "view", "tool"), CASES)
def test_tool(served, tmp_path, layout, view, tool):
    store, mounted = served
    name = f"{layout}_{view}_{tool}"
    content = encoded(NEW, view)
    job = SimpleNamespace(
        source=tmp_path / "source", sparse=tmp_path / "sparse", header=content[: -NEW.nbytes]
    )
    job.source.write_bytes(content)
    with job.sparse.open("wb") as sparse:
        for start in (0, 50_000):
            sparse.seek(start)
            sparse.write(content[start : start + 5000])
        sparse.truncate(len(content))
    plain, through = tmp_path / f"plain.{view}", mounted.path / f"{name}.{view}"
    plain.write_bytes(encoded(OLD, view))

    for job.target in (plain, through):
        (TOOLS | ONLY[view])[tool](job)

    want = np.fromfile(plain, DTYPE, offset=len(job.header)).reshape(SHAPE)
    assert not np.array_equal(want, OLD)

    def check():
        assert_stored(store / name, want)

    if "unflushed" in tool or "open_memmap" in tool:
        eventually(check)
    else:
        check()
    assert through.read_bytes() == plain.read_bytes()
    assert (mounted.path / f"{name}.raw").read_bytes() == little(want).tobytes()
    np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), want)
