"""The codecs that are only read: what imagecodecs wrote, we read exactly as imagecodecs does."""

import base64
import errno
import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs as ic
import imagecodecs.numcodecs as v2
import imagecodecs.zarr as v3
import numpy as np
import pytest
import zarr
from zarr.codecs import TransposeCodec, ZstdCodec

v2.register_codecs(verbose=False)
v3.register_codecs(verbose=False)

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
LIBRARIES = {"CONDA_PREFIX": sys.prefix}
GRAY, RGB, CUBE = (1, 21, 30), (1, 21, 30, 3), (5, 6, 9)


def picture(shape, dtype, bits=None):
    """A wave with noise, over most of the type's range."""
    dtype = np.dtype(dtype)
    wave = np.sin(np.indices(shape).sum(axis=0) / 5) * 0.4 + 0.45
    wave += np.random.default_rng(3).random(shape) / 10
    if dtype.kind == "f":
        return wave.astype(dtype)
    bits = bits or min(8 * dtype.itemsize, 24)
    return (wave * 2**bits - (2 ** (bits - 1) if dtype.kind == "i" else 0)).astype(dtype)


# A class of imagecodecs, its options, and a chunk's shape and type.
CASES = {
    "blosc2": ("Blosc2", {}, CUBE, "f4"),
    "blosc2-lz4-bits": ("Blosc2", {"compressor": "lz4", "shuffle": "bitshuffle"}, CUBE, "i2"),
    "blosc2-delta": ("Blosc2", {"compressor": "blosclz", "shuffle": "delta"}, CUBE, "u8"),
    "blosc2-stored": ("Blosc2", {"level": 0}, CUBE, "f2"),
    "blosc": ("Blosc", {}, CUBE, "f4"),
    "blosc-lz4": ("Blosc", {"compressor": "lz4", "shuffle": "bitshuffle"}, CUBE, "u2"),
    "zstd": ("Zstd", {"level": 9}, CUBE, "f8"),
    "zlib": ("Zlib", {}, CUBE, "i4"),
    "deflate": ("Deflate", {"level": 12}, CUBE, "u1"),
    "deflate-raw": ("Deflate", {"raw": True}, CUBE, "u1"),
    "zfp": ("Zfp", {}, CUBE, "f4"),
    "zfp-line": ("Zfp", {}, (50,), "i4"),
    "zfp-4d": ("Zfp", {}, (2, 3, 5, 6), "i8"),
    "zfp-rate": ("Zfp", {"mode": "FIXED_RATE", "level": 9}, CUBE, "f8"),
    "zfp-precision": ("Zfp", {"mode": "FIXED_PRECISION", "level": 12}, (9, 11), "f4"),
    "jpeg": ("Jpeg", {}, GRAY, "u1"),
    "jpeg-color": ("Jpeg", {"level": 80}, RGB, "u1"),
    "jpeg-444": ("Jpeg", {"subsampling": "444", "optimize": True}, RGB, "u1"),
    "jpeg-rgb": ("Jpeg", {"colorspace_jpeg": "RGB", "colorspace_data": "RGB"}, RGB, "u1"),
    "jpeg-ycbcr": ("Jpeg", {"colorspace_jpeg": "YCbCr"}, RGB, "u1"),
    "jpeg-cmyk": ("Jpeg", {"colorspace_jpeg": 4, "colorspace_data": 4}, (1, 9, 9, 4), "u1"),
    "jpeg-12": ("Jpeg", {}, RGB, "u2", 12),
    "jpeg-lossless": ("Jpeg", {"lossless": True}, GRAY, "u2", 12),
    "jpeg2k": ("Jpeg2k", {}, GRAY, "u2"),
    "jpeg2k-lossy": ("Jpeg2k", {"level": 35}, RGB, "u1"),
    "jpeg2k-signed": ("Jpeg2k", {"codecformat": "j2k"}, GRAY, "i2"),
    "jpeg2k-12": ("Jpeg2k", {"bitspersample": 12}, RGB, "u2", 12),
    "jpeg2k-wide": ("Jpeg2k", {"bitspersample": 20}, GRAY, "u4", 20),
    "jpeg2k-planar": ("Jpeg2k", {"planar": True}, (3, 21, 30), "u1"),
    "jpeg2k-bands": ("Jpeg2k", {}, (1, 21, 30, 6), "u2"),
    "jpegxl": ("Jpegxl", {}, RGB, "u1"),
    "jpegxl-lossy": ("Jpegxl", {"lossless": False, "level": 80}, RGB, "u1"),
    "jpegxl-lossy-gray": ("Jpegxl", {"lossless": False, "distance": 2.0}, GRAY, "u2"),
    "jpegxl-lossy-float": ("Jpegxl", {"lossless": False, "distance": 0.5}, GRAY, "f4"),
    "jpegxl-12": ("Jpegxl", {"bitspersample": 12, "usecontainer": True}, GRAY, "u2", 12),
    "jpegxl-half": ("Jpegxl", {}, GRAY, "f2"),
    "jpegxl-alpha": ("Jpegxl", {}, (1, 21, 30, 4), "u2"),
    "jpegxl-gray-alpha": ("Jpegxl", {}, (1, 21, 30, 2), "u1"),
    "jpegxl-frames": ("Jpegxl", {}, (4, 21, 30), "u2"),
    "jpegxl-film": ("Jpegxl", {}, (3, 21, 30, 3), "u1"),
    "jpegxl-planar": ("Jpegxl", {"planar": True}, (6, 21, 30), "u2"),
    "jpegxl-planar-3": ("Jpegxl", {"planar": True}, (3, 21, 30), "u1"),
    "jpegxl-planar-4": ("Jpegxl", {"planar": True}, (4, 21, 30), "u1"),
    "jpegxl-bands": ("Jpegxl", {"photometric": "gray"}, (1, 21, 30, 3), "u1"),
    "png": ("Png", {}, RGB, "u1"),
    "png-gray": ("Png", {}, GRAY, "u1"),
    "png-16": ("Png", {}, GRAY, "u2"),
    "png-16-color": ("Png", {"level": 1}, RGB, "u2"),
    "png-gray-alpha": ("Png", {}, (1, 21, 30, 2), "u2"),
    "png-alpha": ("Png", {}, (1, 21, 30, 4), "u1"),
    "spng": ("Spng", {}, RGB, "u1"),
}


def write(path, case, zarr_format=2, count=2, **more):
    """An array of several chunks, the last axis of which is whole."""
    kind, options, chunks, dtype, *bits = CASES[case]
    if zarr_format == 2:
        more["compressors"] = getattr(v2, kind)(**options)
    elif issubclass(getattr(v3, kind), zarr.abc.codec.ArrayBytesCodec):
        more = {"serializer": getattr(v3, kind)(**options), "compressors": None} | more
    else:
        more["compressors"] = getattr(v3, kind)(**options)
    data = picture((count * chunks[0], *chunks[1:]), dtype, *bits)
    array = zarr.create_array(path, data=data, chunks=chunks, zarr_format=zarr_format, **more)
    return data if options.get("raw") else array[...]  # imagecodecs cannot read those back


def by_hand(path, values, codecs, stored):
    """One chunk, in a format whose writer is not installed. A dict is v2's compressor."""
    shape, is_v2 = list(values.shape), isinstance(codecs, dict)
    if is_v2:
        document = {"zarr_format": 2, "chunks": shape, "dtype": values.dtype.str, "order": "C"}
        document |= {"compressor": codecs, "filters": None}
    else:
        document = {"zarr_format": 3, "node_type": "array", "data_type": values.dtype.name}
        document |= {"chunk_grid": named("regular", chunk_shape=shape), "codecs": codecs}
        document |= {"chunk_key_encoding": named("v2")}
    path.mkdir(parents=True)
    document |= {"shape": shape, "fill_value": 0}
    (path / (".zarray" if is_v2 else "zarr.json")).write_text(json.dumps(document))
    (path / (".".join("0" * len(shape)) or "0")).write_bytes(stored)
    return values


def named(name, **configuration):
    return {"name": name, "configuration": configuration}


def headless(values, mode="REVERSIBLE", level=None):
    """A zfp stream as the registered codec stores it, and what the library makes of it."""
    whole = ic.zfp_encode(values, mode=mode, level=level)
    long_mode = int.from_bytes(whole[:12], "little") >> 84 == 0xFFF
    bits = int.from_bytes(whole, "little") >> (148 if long_mode else 96)
    size = len(whole) - 16 if mode == "FIXED_RATE" else -(-bits.bit_length() // 64) * 8
    return ic.zfp_decode(whole), bits.to_bytes(size, "little")


def png(width, depth, color, rows, *extra):
    header = struct.pack(">IIBBBBB", width, len(rows), depth, color, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    parts = [b"IHDR" + header, *extra, b"IDAT" + pixels, b"IEND"]
    framed = [struct.pack(">I", len(p) - 4) + p + struct.pack(">I", zlib.crc32(p)) for p in parts]
    stored = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    return ic.png_decode(stored), {"id": "imagecodecs_png"}, stored


def others():
    """Each name that imagecodecs does not write itself: the values, the codecs and the chunk."""
    cube, rgb, gray = picture(CUBE, "f4"), picture(RGB[1:], "u1"), picture(GRAY[1:], "u2")
    yield "ocf", cube, {"id": "blosc2", "cname": "zstd", "clevel": 5}, ic.blosc2_encode(cube)
    stored = ic.zfp_encode(cube, mode="FIXED_ACCURACY", level=0.01)
    yield "zfpy", ic.zfp_decode(stored), {"id": "zfpy", "mode": 4, "tolerance": 0.01}, stored
    yield "zfpy3", ic.zfp_decode(stored), [named("numcodecs.zfpy", mode=4)], stored
    for mode, level, options in [
        ("REVERSIBLE", None, {}),
        ("FIXED_ACCURACY", 0.05, {"tolerance": 0.05}),
        ("FIXED_RATE", 10, {"rate": 10}),
        ("FIXED_PRECISION", 14, {"precision": 14}),
        ("EXPERT", (1, 900, 20, 2), {"minbits": 1, "maxbits": 900, "maxprec": 20, "minexp": 2}),
    ]:
        values, stored = headless(cube * 1000, mode, level)
        yield mode, values, [named("zfp", mode=mode.lower(), **options)], stored
    reversible = [named("zfp", mode="reversible")]
    yield "zfp-u2", gray, reversible, headless((gray.astype("i4") - 2**15) << 15)[1]
    yield "zfp-i1", rgb.view("i1"), reversible, headless(rgb.view("i1").astype("i4") << 23)[1]
    half = cube.astype("f2")
    yield "zfp-f2", half, reversible, headless(half.astype("f4"))[1]
    merged = [named("reshape", shape=[[0, 1], -1]), *reversible]
    yield "zfp-reshaped", cube, merged, headless(cube.reshape(30, 9))[1]

    stored = ic.jpeg8_encode(rgb)
    decoded = ic.jpeg8_decode(stored)
    yield "jpeg", decoded.reshape(3, 7, 30, 3), [named("jpeg", quality=90)], stored
    last = [named("transpose", order=[1, 2, 0]), named("jpeg")]
    yield "jpeg-transposed", decoded.transpose(2, 0, 1), last, stored
    yield "behind-bytes", decoded, [named("bytes"), named("numcodecs.imagecodecs_jpeg")], stored
    djpeg = subprocess.check_output([f"{sys.prefix}/bin/djpeg", "-nosmooth"], input=stored)
    blocky = np.frombuffer(djpeg[-rgb.size :], "u1").reshape(rgb.shape)
    yield "jpeg-blocky", blocky, {"id": "imagecodecs_jpeg", "fancyupsampling": False}, stored
    # The tiles of TIFF files keep their tables, or all of their header, apart.
    frame, scan = stored.index(b"\xff\xc0"), stored.index(b"\xff\xda")
    tables = base64.b64encode(stored[:frame] + b"\xff\xd9").decode()
    tile = stored[:2] + stored[frame:]
    yield "jpeg-tables", decoded, {"id": "imagecodecs_jpeg", "tables": tables}, tile
    header = base64.b64encode(stored[:scan]).decode()
    yield "jpeg-header", decoded, {"id": "imagecodecs_jpeg", "header": header}, stored[scan:-2]
    squeezed = [named("reshape", shape=[[2], [3]]), named("jpegxl", lossless=True)]
    yield "jpegxl", gray[None, None], squeezed, ic.jpegxl_encode(gray)
    yield "narrow", rgb.astype("u2"), {"id": "imagecodecs_jpeg2k"}, ic.jpeg2k_encode(rgb)

    rows, palette = [b"\x00\x01\x02", b"\x02\x02\x00"], b"PLTE" + bytes(range(9, 18))
    yield "png-palette", *png(3, 8, 3, rows, palette)
    yield "png-palette-alpha", *png(3, 8, 3, rows, palette, b"tRNS\x07")
    yield "png-2-bits", *png(12, 2, 0, rows)
    yield "png-transparent", *png(1, 8, 2, rows, b"tRNS\0\2\0\2\0\0")


def write_all(root):
    want = {}
    for case in CASES:
        for zarr_format in (2, 3):
            name = f"{case}-v{zarr_format}"
            want[name] = write(root / name, case, zarr_format)
    want["sharded"] = write(root / "sharded", "jpeg-color", 3, 4, shards=(2, *RGB[1:]))
    want["compressed"] = write(root / "compressed", "png", 3, compressors=ZstdCodec())
    want["turned"] = write(root / "turned", "zfp", 3, filters=TransposeCodec(order=(2, 0, 1)))
    for name, values, codecs, stored in others():
        want[name] = by_hand(root / name, values, codecs, stored)
    return want


def misread(m, want):
    def matches(name):
        try:
            got = np.load(m.path / f"{name}.npy")
        except OSError:
            return False
        return got.dtype == want[name].dtype and np.array_equal(got, want[name])

    return [name for name in want if not matches(name)]


def test_values_are_those_of_imagecodecs(tmp_path, mount):
    want = write_all(tmp_path)
    m = mount(tmp_path, env=LIBRARIES)
    assert misread(m, want) == [], m.log.read_text()
    m = mount(tmp_path, env={"ZARRFS_CODEC_PATH": str(m.log.parent)})  # PNG needs no library
    assert misread(m, {name: want[name] for name in want if "png" in name}) == []


def larger(case):
    """A sound stream of many more values than the chunk has."""
    kind, options, chunks, dtype = CASES[case]
    shape = (chunks[0], 20 * chunks[1], *chunks[2:])
    return bytes(getattr(v2, kind)(**options).encode(picture(shape, dtype)))


@pytest.mark.parametrize("case", ["blosc2", "zfp", "jpeg-color", "jpeg2k", "jpegxl", "png"])
def test_damage_stays_in_its_chunk(tmp_path, mount, cli, case):
    want = write(tmp_path, case, count=13)
    size = want.nbytes // 13
    chunk = {int(p.name.split(".")[0]): p for p in tmp_path.glob("[0-9]*")}
    sound = chunk[1].read_bytes()
    noise = np.random.default_rng(1).bytes(len(sound))
    refused = {1: sound[: len(sound) // 2], 3: sound[:5], 5: noise, 7: larger(case), 9: b""}
    # With no checksum, noise behind a header may decode to something.
    for i, stored in (refused | {11: sound[:150] + noise[150:]}).items():
        chunk[i].write_bytes(stored)
    m = mount(tmp_path, env=LIBRARIES)
    direct = os.open(m.path / "array.raw", os.O_RDONLY | os.O_DIRECT)  # the chunks share pages
    for i in range(13):
        try:
            got = os.pread(direct, size, i * size)
        except OSError as error:
            assert (error.errno, i % 2) == (errno.EIO, 1)
            assert chunk[i].name in m.log.read_text()
        else:
            assert i not in refused
            assert i == 11 or got == want.tobytes()[i * size :][:size]
    os.close(direct)
    report = cli("verify", tmp_path, env=LIBRARIES, check=False)
    assert report.returncode != 0
    assert all(chunk[i].name in report.stdout + report.stderr for i in refused)


# A zfp that hands over to the real one, unless a chunk ends in a certain word.
CRASHING = """
#include <dlfcn.h>
#include <string.h>
void *stream_open(char *data, size_t size) {
    if (!memcmp(data + size - 5, "crash", 5)) *(volatile int *)0 = 0;
    return ((void *(*)(char *, size_t))dlsym(dlopen(REAL, RTLD_NOW), "stream_open"))(data, size);
}
"""


def test_a_crash_fails_one_chunk(tmp_path, mount):
    real, fake = Path(sys.prefix, "lib/libzfp.so.1"), tmp_path / "libzfp.so.1.9"
    build = ["cc", "-shared", "-fPIC", f'-DREAL="{real}"', "-o", fake, "-x", "c", "-", "-x", "none"]
    build += ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"]
    subprocess.run(build, input=CRASHING, text=True, check=True)
    want = write(tmp_path / "a", "zfp", count=3)
    with (tmp_path / "a/1.0.0").open("ab") as f:
        f.write(b"crash")
    m = mount(tmp_path / "a", env={"ZARRFS_CODEC_PATH": str(tmp_path)})
    direct, size = os.open(m.path / "array.raw", os.O_RDONLY | os.O_DIRECT), want.nbytes // 3
    with pytest.raises(OSError, match="Input/output"):
        os.pread(direct, size, size)
    got = os.pread(direct, size, 0), os.pread(direct, size, 2 * size)
    os.close(direct)
    assert got == (want[:5].tobytes(), want[10:].tobytes())
    assert "the zfp decoder crashed" in m.log.read_text()
    assert "libzfp" not in Path(f"/proc/{m.pid}/maps").read_text()


def test_a_missing_library_is_named_with_its_command(tmp_path, mount, cli):
    packages = {"blosc2": "c-blosc2", "zfp": "zfp", "jpeg": "libjpeg-turbo"}
    packages |= {"jpeg2k": "openjpeg", "jpegxl": "libjxl"}
    for case in packages:
        write(tmp_path / "s" / case, case)
    nowhere = {"ZARRFS_CODEC_PATH": str(tmp_path)}
    m = mount(tmp_path / "s", env=nowhere)
    report = cli("doctor", env=nowhere).stdout
    for case, package in packages.items():
        error = json.loads((m.path / f"{case}.json").read_text())["error"]
        for text in error, report:
            assert f"conda install -c conda-forge {package}`" in text and "apt install" in text
    assert cli("doctor", env=LIBRARIES).stdout.count(f"{sys.prefix}/lib/") >= len(packages)


@pytest.mark.parametrize("case", ["jpeg-color", "blosc2", "zstd"])
def test_a_write_is_refused_at_once(tmp_path, mount, case):
    want = write(tmp_path, case)
    m = mount(tmp_path, "--rw", "--allow-lossy", env=LIBRARIES)
    with pytest.raises(OSError) as refusal:
        (m.path / "array.npy").open("r+b")
    assert refusal.value.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
    assert "zarrfs copy" in m.log.read_text()
    assert np.array_equal(np.load(m.path / "array.npy"), want)


def test_the_rest_are_refused_by_name(tmp_path, cli):
    names = ["pcodec", "imagecodecs_pcodec", "imagecodecs_webp", "imagecodecs_b2nd"]
    for name in names:
        by_hand(tmp_path / name, picture(CUBE, "f4"), {"id": name}, b"x")
    listing = cli("ls", tmp_path, check=False).stdout
    assert all(f'unsupported codec "{name}"' in listing for name in names)


def test_copy_makes_ordinary_arrays(tmp_path, mount, cli):
    source = zarr.create_group(tmp_path / "s", zarr_format=3).store.root
    cases = ["blosc2", "zfp-rate", "jpeg-color", "jpeg2k", "jpegxl", "png", "zstd"]
    want = {case: write(source / case, case, 3) for case in cases}
    want["sharded"] = write(source / "sharded", "jpeg-color", 3, 4, shards=(2, *RGB[1:]))
    for name, values, codecs, stored in others():
        if name in ("zfp-u2", "jpeg-transposed", "behind-bytes", "jpegxl"):
            want[f"{name}-by-hand"] = by_hand(source / f"{name}-by-hand", values, codecs, stored)
    cli("copy", source, tmp_path / "d", env=LIBRARIES)
    want["v2"] = write(tmp_path / "v2", "jpeg2k-lossy")
    cli("copy", tmp_path / "v2", tmp_path / "v2-copy", env=LIBRARIES)
    (tmp_path / "v2-copy").rename(tmp_path / "d/v2")
    m = mount(tmp_path / "d", "--rw", env={"ZARRFS_CODEC_PATH": str(tmp_path)})
    for name, values in want.items():
        assert np.array_equal(zarr.open_array(tmp_path / "d" / name)[...], values), name
        (m.path / f"{name}.npy").open("r+b").close()
