"""Write the fixture stores, v2.zip and v3.zip, and manifest.json beside this script.

zarr-python writes what it can and TensorStore the types that numpy lacks. The few forms that
neither writes are put together from numpy and numcodecs. zarrfs plays no part: a digest is that of
the values that went in, or for a lossy filter of what zarr-python reads back.

usage: python testdata/generate.py [DIRECTORY]
"""

import hashlib
import itertools
import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numcodecs
import numpy as np
import tensorstore as ts
import zarr
import zarr.codecs.numcodecs as wrapped
from numpy.typing import NDArray
from zarr import codecs

Array = NDArray[Any]

SHAPE, CHUNKS = (7, 10), (4, 6)
RECORD = [("id", "<u2"), ("at", "<f8"), ("tag", "S3"), ("name", "<U2")]
FILLS: dict[str, Any] = {
    "bool": True,
    "int8": -128,
    "int16": -2,
    "int32": 42,
    "int64": -(2**63) + 1,
    "uint8": 255,
    "uint16": 42,
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 2,
    "float16": 0.1,
    "float32": np.nan,
    "float64": -np.inf,
    "complex64": complex(np.nan, -1.5),
    "complex128": 0.1 + 2j,
    "datetime64[ns]": np.datetime64("NaT", "ns"),
    "timedelta64[10ms]": np.array(-3, "m8[10ms]")[()],
    "S5": b"ab",
    "U3": "é😀",
    "V4": b"\0\1\2\xff",
}
SMALL_TYPES = {
    "bfloat16": 0.1,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": np.nan,
    "float8_e4m3b11fnuz": -0.3,
    "float8_e5m2": np.inf,
    "float8_e5m2fnuz": 3.3,
}
COMPRESSORS: dict[str, dict[str, Any]] = {
    "zstd": {"level": 3, "checksum": True},
    "gzip": {"level": 5},
    "zlib": {"level": 1},
    "lz4": {},
    "bz2": {"level": 1},
    "lzma": {},
    "crc32": {},
    "crc32c": {},
    "adler32": {},
    "fletcher32": {},
    "jenkins_lookup3": {"initval": 7},
    "shuffle": {"elementsize": 4},
}
FILTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "delta": ("<i4", {"dtype": "<i4", "astype": "<i2"}),
    "fixedscaleoffset": ("<f8", {"offset": 3, "scale": 10, "dtype": "<f8", "astype": "<i2"}),
    "quantize": ("<f8", {"digits": 1, "dtype": "<f8"}),
    "bitround": ("<f4", {"keepbits": 5}),
    "astype": ("<f8", {"encode_dtype": "<f4", "decode_dtype": "<f8"}),
    "packbits": ("|b1", {}),
}
WORDS = np.array(["", "plain", "Zürich", '"a"\nb', "日本語", "😀", "<&>"], dtype=object)


def values(dtype: Any, shape: tuple[int, ...] = SHAPE) -> Array:
    """Elements that differ along every axis, and compress a little."""
    dtype = np.dtype(dtype)
    n = (np.arange(int(np.prod(shape)), dtype="int64") * 37 % 101).reshape(shape)
    if dtype.names:
        records = np.zeros(shape, dtype)
        for name in dtype.names:
            records[name] = values(dtype[name].base, shape + dtype[name].shape)
        return records
    if dtype.kind == "V" and dtype.type is np.void:
        return np.asarray(values("uint8", (*shape, dtype.itemsize)).view(dtype).reshape(shape))
    by_kind = {"b": n % 3 == 0, "f": n / 7 - 3, "c": n / 7 - 1j * n, "i": n - 50}
    return np.asarray(by_kind.get(dtype.kind, n)).astype(dtype)


class Fixtures:
    """One store, and the manifest's rows for it."""

    def __init__(self, root: Path, version: Any) -> None:
        self.root, self.version = root, version
        self.group = zarr.open_group(root, mode="w", zarr_format=version)
        self.rows: list[dict[str, Any]] = []

    def expect(self, name: str, data: Array) -> None:
        row: dict[str, Any] = {"store": f"v{self.version}.zip", "array": name}
        if data.dtype.kind == "O":
            if isinstance(data.flat[0], bytes):
                row["codecs"] = ["vlen-bytes"]
            items = (x if isinstance(x, bytes) else str(x).encode() for x in data.flat)
            row["strings_sha256"] = hashlib.sha256(b"".join(x + b"\0" for x in items)).hexdigest()
        else:
            if data.dtype.kind != "V" or data.dtype.names:
                data = data.astype(data.dtype.newbyteorder("<"))
            row["sha256"] = hashlib.sha256(data.tobytes()).hexdigest()
        self.rows.append(row)

    def write(self, name: str, data: Array, lossy: bool = False, **options: Any) -> None:
        options = {"chunks": CHUNKS, "dtype": data.dtype, **options}
        array = self.group.create_array(name, shape=data.shape, **options)
        array[...] = data
        self.expect(name, np.asarray(array[...]) if lossy else data)

    def write_part(self, name: str, dtype: Any, fill: Any, **options: Any) -> None:
        """Leave half of the chunks missing."""
        data = values(dtype)
        data[CHUNKS[0] :] = fill
        options = {"chunks": CHUNKS, "fill_value": fill, **options}
        array = self.group.create_array(name, shape=SHAPE, dtype=dtype, **options)
        array[: CHUNKS[0]] = data[: CHUNKS[0]]
        self.expect(name, data)

    def assemble(self, name: str, data: Array, chunks: dict[str, Any], **metadata: Any) -> None:
        """Store ready-made chunks, under plain metadata with the given changes."""
        plain: dict[str, Any] = {"zarr_format": self.version, "shape": data.shape, "fill_value": 0}
        if self.version == 2:
            document = ".zarray"
            plain |= {"chunks": data.shape, "order": "C", "filters": None, "compressor": None}
        else:
            document = "zarr.json"
            plain |= {
                "node_type": "array",
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": data.shape}},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
                "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            }
        (self.root / name).mkdir()
        for key, content in {document: json.dumps(plain | metadata).encode(), **chunks}.items():
            (self.root / name / key).write_bytes(bytes(content))
        self.expect(name, data)

    def pack(self, directory: Path) -> None:
        """Write an archive that depends on the content alone."""
        with zipfile.ZipFile(directory / f"v{self.version}.zip", "w") as archive:
            for path in sorted(p for p in self.root.rglob("*") if p.is_file()):
                entry = zipfile.ZipInfo(path.relative_to(self.root).as_posix())
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)


def common(f: Fixtures) -> None:
    for dtype, fill in FILLS.items():
        f.write_part(f"types/{dtype}", dtype, fill)
    f.write_part("types/record", RECORD, np.array((7, -0.5, b"x", "yz"), RECORD)[()])
    f.write("types/text", WORDS, dtype=str, chunks=(3,))
    blobs = np.array([word.encode() + b"\xff" for word in WORDS], dtype=object)
    f.write("types/blobs", blobs, dtype=zarr.dtype.VariableLengthBytes(), chunks=(3,))
    f.write("shapes/scalar", np.array(2.5), chunks=())
    f.write("shapes/empty", values("int16", (3, 0)))
    f.write("shapes/five axes", values("uint16", (2, 3, 4, 3, 5)), chunks=(1, 2, 3, 3, 2))
    f.write("a group/Größe 温度 😀", values("int32"), attributes={"nan": float("nan")})
    for dtype, fill in SMALL_TYPES.items():
        if f.version == 3 or dtype == "bfloat16":
            small_type(f, dtype, fill)


def small_type(f: Fixtures, name: str, fill: float) -> None:
    dtype = getattr(ml_dtypes, name)
    data = (np.abs(values("float32")) / 2 + 0.25).astype(dtype)
    data[CHUNKS[0] :] = fill
    spec = {
        "driver": "zarr3" if f.version == 3 else "zarr",
        "kvstore": f"file://{f.root}/types/{name}",
    }
    layout = ts.ChunkLayout(chunk_shape=CHUNKS)
    array = ts.open(
        spec, create=True, dtype=name, shape=SHAPE, chunk_layout=layout, fill_value=data[-1, -1]
    ).result()
    array[: CHUNKS[0]].write(data[: CHUNKS[0]]).result()
    f.expect(f"types/{name}", data.view(f"u{data.itemsize}"))


def blosc_settings() -> list[tuple[Any, int]]:
    return list(itertools.product(["blosclz", "lz4", "lz4hc", "zlib", "zstd"], range(3)))


def version2(f: Fixtures) -> None:
    cube, line = values("<i4", (5, 6, 7)), values("<f4", (1500,))
    for dtype in (">i2", ">f8", ">c8", ">U3", ">M8[s]"):
        f.write(f"big-endian/{dtype[1:]}", values(dtype))
    f.write("layouts/fortran", cube, chunks=(2, 4, 3), order="F")
    f.write("layouts/nested", values("<i4"), chunk_key_encoding={"name": "v2", "separator": "/"})
    f.write("codecs/none", values("<i4"), compressors=None)
    for name, config in COMPRESSORS.items():
        codec = numcodecs.get_codec({"id": name, **config})
        f.write(f"codecs/{name}", values("<f4"), compressors=codec)
        f.write(f"filters/{name}", values("<f4"), filters=[codec])
    for name, (dtype, config) in FILTERS.items():
        codec = numcodecs.get_codec({"id": name, **config})
        f.write(f"filters/{name}", values(dtype), lossy=True, filters=[codec])
    for inner, shuffle in blosc_settings():
        codec = numcodecs.Blosc(inner, 5, shuffle, blocksize=2048)
        f.write(f"blosc/{inner}-{shuffle}", line, chunks=line.shape, compressors=codec)

    flat = values("<i4", (9,))
    wrapper = {"id": "cupy_cpu_compressor", "compressor_config": {"id": "zlib", "level": 1}}
    chunk = numcodecs.Zlib(1).encode(flat)
    f.assemble("cupy", flat, {"0": chunk}, dtype="<i4", compressor=wrapper)
    labels = numcodecs.Categorize(["plain", "Zürich"], dtype="<U6")
    words = WORDS[:3].astype("<U6")
    chunk = labels.encode(words)
    f.assemble("categorize", words, {"0": chunk}, dtype="<U6", filters=[labels.get_config()])
    as_json = numcodecs.JSON()
    chunk = as_json.encode(WORDS)
    f.assemble("json2", WORDS, {"0": chunk}, dtype="|O", filters=[as_json.get_config()])
    mixed = [("a", ">i2", (2, 3)), ("b", [("c", "<f4"), ("d", ">u8")]), ("e", "|u1")]
    records = values(mixed, (4,))
    f.assemble("mixed record", records, {"0": records.tobytes()}, dtype=mixed, fill_value=None)


def version3(f: Fixtures) -> None:
    cube, line = values("<i4", (5, 6, 7)), values("<f4", (1500,))
    for dtype in ("int16", "float64", "complex64"):
        f.write(f"big-endian/{dtype}", values(dtype), serializer=codecs.BytesCodec(endian="big"))
    rotate = codecs.TransposeCodec(order=(2, 0, 1))
    f.write("layouts/transpose", cube, chunks=(2, 4, 3), filters=[rotate])
    for name, separator in itertools.product(("default", "v2"), "./"):
        encoding = {"name": name, "separator": separator}
        f.write(f"keys/{name}-{ord(separator)}", values("<i4"), chunk_key_encoding=encoding)
    f.write("codecs/core gzip", values("<f4"), compressors=codecs.GzipCodec())
    checked = [codecs.ZstdCodec(), codecs.Crc32cCodec()]
    f.write("codecs/core zstd and crc32c", values("<f4"), compressors=checked)
    by_name = {cls.codec_name: cls for cls in vars(wrapped).values() if hasattr(cls, "codec_name")}
    for name, config in COMPRESSORS.items():
        codec = by_name[f"numcodecs.{name}"](**config)
        f.write(f"codecs/{name}", values("<f4"), compressors=codec)
    for name, (dtype, config) in FILTERS.items():
        codec = by_name[f"numcodecs.{name}"](**config)
        f.write(f"filters/{name}", values(dtype), lossy=True, filters=[codec])
    for inner, shuffle in blosc_settings():
        kind: Any = ["noshuffle", "shuffle", "bitshuffle"][shuffle]
        codec = codecs.BloscCodec(cname=inner, shuffle=kind, blocksize=2048)
        f.write(f"blosc/{inner}-{shuffle}", line, chunks=line.shape, compressors=codec)
    shards(f, cube)
    registered(f)


def shards(f: Fixtures, cube: Array) -> None:
    f.write_part("shards/sparse", "float32", 42, chunks=(2, 3), shards=(6, 6))
    f.write("shards/text", WORDS, dtype=str, chunks=(2,), shards=(4,))
    plain = codecs.ShardingCodec(chunk_shape=(2, 2, 2))
    bare = [codecs.BytesCodec(endian="big")]
    leading = codecs.ShardingCodec(chunk_shape=(2, 1, 4), index_location="start", index_codecs=bare)
    nested = codecs.ShardingCodec(chunk_shape=(2, 4, 4), codecs=[plain])
    forms: dict[str, dict[str, Any]] = {
        "leading index": {"serializer": leading},
        "nested": {"serializer": nested},
        "transposed": {"serializer": plain, "filters": [codecs.TransposeCodec(order=(2, 0, 1))]},
        "compressed whole": {"serializer": plain, "compressors": codecs.GzipCodec()},
    }
    for name, options in forms.items():
        f.write(f"shards/{name}", cube, **{"chunks": (4, 4, 8), "compressors": None, **options})


def registered(f: Fixtures) -> None:
    """Extensions that are newer than the libraries."""
    data = values("<i2")
    padded = np.pad(data, ((0, 2), (0, 2)))
    rows, columns = itertools.pairwise([0, 1, 2, 4, 9]), itertools.pairwise([0, 4, 8, 12])
    chunks = {
        f"c.{i}.{j}": padded[slice(*row), slice(*column)].tobytes()
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns))
    }
    sizes = {"kind": "inline", "chunk_shapes": [[[1, 2], 2, 5, 3], 4]}
    grid = {"name": "rectilinear", "configuration": sizes}
    f.assemble("rectilinear", data, chunks, data_type="int16", chunk_grid=grid)

    stored = values("uint8", (9,))
    packing = [
        {"name": "scale_offset", "configuration": {"offset": 5, "scale": 4}},
        {"name": "cast_value", "configuration": {"data_type": "uint8"}},
        {"name": "bytes"},
    ]
    chunks = {"c.0": stored.tobytes()}
    f.assemble("packed", stored / 4 + 5, chunks, data_type="float64", codecs=packing, fill_value=5)

    fields = [{"name": "a", "data_type": "int16"}, {"name": "b", "data_type": "float32"}]
    struct = {"name": "struct", "configuration": {"fields": fields}}
    records = np.array([(-2, np.inf)] * 3, [("a", "<i2"), ("b", "<f4")])
    f.assemble("struct", records, {}, data_type=struct, fill_value={"a": -2, "b": "Infinity"})
    f.assemble("r16", np.array([0x0201] * 3, "<u2"), {}, data_type="r16", fill_value=[1, 2])
    signalling = np.array([0x7FA00001] * 3, "<u4")
    f.assemble("nan bits", signalling, {}, data_type="float32", fill_value="0x7fa00001")
    f.assemble("int4", np.array([-3] * 3, ml_dtypes.int4), {}, data_type="int4", fill_value=-3)


def main(directory: Path) -> None:
    warnings.simplefilter("ignore")  # about types and codecs that are not in the core specification
    rows = []
    for version, particular in ((2, version2), (3, version3)):
        with tempfile.TemporaryDirectory() as scratch:
            fixtures = Fixtures(Path(scratch), version)
            common(fixtures)
            particular(fixtures)
            fixtures.pack(directory)
            rows += fixtures.rows
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (directory / "manifest.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
