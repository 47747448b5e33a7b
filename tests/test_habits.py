"""Metadata as writers really emit it: such arrays are read, written to, and left as declared."""

import gzip
import json
import zlib

import numcodecs as nc
import numpy as np
import pytest
import zarr
from writing import with_zarr

pytestmark = pytest.mark.filterwarnings("ignore")

VALUES = np.arange(1, 25, dtype="<u2").reshape(4, 6) * 300
LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
GZIP = {"name": "gzip", "configuration": {"level": 1}}
ABSENT = object()


def named(name, **configuration):
    return {"name": name, "configuration": configuration}


def shards(inner, codecs):
    return named("sharding_indexed", chunk_shape=inner, codecs=codecs, index_codecs=[LITTLE])


def edges(*axes):
    return named("rectilinear", kind="inline", chunk_shapes=axes)


DOCUMENTS = {
    ".zarray": {
        "zarr_format": 2,
        "shape": [4, 6],
        "chunks": [2, 3],
        "dtype": "<u2",
        "order": "C",
        "fill_value": 0,
        "filters": None,
        "compressor": None,
    },
    "zarr.json": {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [4, 6],
        "data_type": "uint16",
        "chunk_grid": named("regular", chunk_shape=[2, 3]),
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": [LITTLE],
    },
}
# A field, its standard spelling, and a writer's.
V2 = {
    "raw": ("compressor", None, {"type": "raw"}),
    "words": (
        "compressor",
        nc.Zstd(5).get_config(),
        {"id": "zstd", "level": "5", "checksum": "NO"},
    ),
    "shuffle word": ("compressor", nc.Blosc().get_config(), {"id": "blosc", "shuffle": "byte"}),
    "quoted zero": (
        "filters",
        [{"id": "shuffle", "elementsize": 2}],
        [{"id": "shuffle", "elementsize": "0"}],
    ),
    "listed fill": ("fill_value", 7, [7]),
    "negative fill": ("fill_value", 65535, -1),
    "true": ("chunks", [1, 3], [True, 3]),
}
V3 = {
    "no codecs": ("codecs", [LITTLE], []),
    "absent codecs": ("codecs", [LITTLE], ABSENT),
    "only a compressor": ("codecs", [LITTLE, GZIP], [GZIP]),
    "in shards": ("codecs", [shards([1, 3], [LITTLE])], [shards([True, 3], [])]),
    "edge lists": ("chunk_grid", edges(2, [1, 5]), named("regular", chunk_shape=[2, [True, 5]])),
}


def declare(path, field, value, document=".zarray"):
    members = DOCUMENTS[document] | {field: value}
    text = json.dumps({name: v for name, v in members.items() if v is not ABSENT})
    (path / document).write_text(text)
    return text


@pytest.fixture(autouse=True)
def rectilinear_chunks():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


@pytest.mark.parametrize("name", V2 | V3)
def test_a_habit_is_its_standard_spelling(mount, tmp_path, name):
    field, standard, habit = (V2 | V3)[name]
    document = ".zarray" if name in V2 else "zarr.json"
    declare(tmp_path, field, standard, document)
    zarr.open_array(tmp_path, mode="r+")[:2] = VALUES[:2]
    want = with_zarr(tmp_path)
    text = declare(tmp_path, field, habit, document)

    with mount(tmp_path, "--rw") as mounted:
        np.testing.assert_array_equal(np.load(mounted.path / "array.npy"), want)
        want.reshape(-1)[10:14] = 1, 2, 3, 4
        with open(mounted.path / "array.raw", "r+b") as file:
            file.seek(20)
            file.write(want.tobytes()[20:28])
    assert (tmp_path / document).read_text() == text
    if name in ("true", "edge lists"):  # zarr-python has its own reading of these.
        np.testing.assert_array_equal(with_zarr(tmp_path), want)
    declare(tmp_path, field, standard, document)
    np.testing.assert_array_equal(with_zarr(tmp_path), want)


@pytest.mark.parametrize("declared", ["gzip", "zlib"])
def test_a_streams_header_decides(mount, tmp_path, declared):
    declare(tmp_path, "compressor", {"id": declared, "level": 1})
    for i, j in np.ndindex(2, 2):
        chunk = VALUES[2 * i :][:2, 3 * j : 3 * j + 3].tobytes()
        (tmp_path / f"{i}.{j}").write_bytes((gzip, zlib)[j].compress(chunk))
    with mount(tmp_path, "--rw") as mounted:
        np.testing.assert_array_equal(np.load(mounted.path / "array.npy"), VALUES)
        np.save(mounted.path / "array.npy", VALUES + 1)
    np.testing.assert_array_equal(with_zarr(tmp_path), VALUES + 1)
