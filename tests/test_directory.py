"""What is particular to a store in a directory, through real mounts."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorstore as ts
import zarr


def test_tensorstore_and_a_mount_write_one_chunk_together(mount, tmp_path):
    store, size = tmp_path / "s", 200
    zarr.create_array(store, shape=(size,), chunks=(size,), dtype="u1")
    theirs = ts.open({"driver": "zarr3", "kvstore": f"file://{store}/"}).result()
    file = mount(store, "--rw").path / "array.raw"

    def write_odd():
        for index in range(1, size, 2):
            theirs[index].write(2).result()

    with ThreadPoolExecutor() as pool:
        other = pool.submit(write_odd)
        for index in range(0, size, 2):
            with file.open("r+b") as opened:
                opened.seek(index)
                opened.write(b"\1")
        other.result()
    assert zarr.open_array(store, mode="r")[...].tolist() == [1, 2] * (size // 2)
    assert list(store.rglob("*.__lock")) == []


def test_data_out_of_reach_is_eio_and_not_fill(mount, tmp_path):
    group = zarr.create_group(store := tmp_path / "s")
    for name in ("annexed", "moved"):
        group.create_array(name, shape=(4,), dtype="u1")[...] = 1
    (store / "annexed/c/0").unlink()
    (store / "annexed/c/0").symlink_to("not-fetched")
    mounted = mount(store)
    for name in ("annexed", "moved"):
        with (mounted.path / f"{name}.raw").open("rb") as file:
            if name == "moved":
                store.rename(tmp_path / "elsewhere")
            with pytest.raises(OSError) as caught:
                file.read()
        assert caught.value.errno == errno.EIO
