"""Editing NAME.json and group.json with everyday tools, as other programs then see it."""

import errno
import functools
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from buckets import new_bucket
from writing import eventually, fails_with, files

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
BIG = 2**64 - 1
VALUES = np.arange(12, dtype="f4").reshape(4, 3)
FORMATS = pytest.mark.parametrize("version", [2, 3])


def dataset(path, version):
    attributes = {"units": "K", "big": BIG, "odd": float("nan"), "whole": 1.0}
    data = xr.Dataset({"temp": (("time", "x"), VALUES, attributes)}, attrs={"title": "old"})
    codecs = {"compressors": zarr.codecs.BloscCodec(cname="zstd", clevel=2), "shards": (4, 3)}
    encoding = {"chunks": (2, 3), **(codecs if version == 3 else {})}
    data.to_zarr(path, zarr_format=version, consolidated=True, encoding={"temp": encoding})
    return path


def sh(script, cwd):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=cwd, capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"


def change(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def assert_logged(mounted, word, since):
    assert word in mounted.log.read_text()[since:]


def opened(store):
    """The dataset, which its consolidated copy and its own metadata must agree on."""
    data = xr.open_zarr(store, consolidated=True).load()
    xr.testing.assert_identical(data, xr.open_zarr(store, consolidated=False).load())
    return data


SAVES = {
    "jq, renamed": "jq '.attributes.units = \"V\"' temp.json > tmp && mv tmp temp.json",
    "jq, as JSON": "jq '.attributes.units = \"V\"' temp.json > t.json && mv t.json temp.json",
    "jq, from outside": "jq '.attributes.units = \"V\"' temp.json > ../t && mv ../t temp.json",
    "jq, onto itself": "jq '.attributes.units = \"V\"' temp.json > temp.json",
    "cp": "jq -S '.attributes.units = \"V\"' temp.json > ../t && cp ../t temp.json",
    "sed": 'sed -i \'/units/s/: ".*"/: "V"/\' temp.json',
    "sed, with a backup": 'sed -i.bak \'/units/s/: ".*"/: "V"/\' temp.json && rm temp.json.bak',
    "Windows": 'sed -i \'/units/s/: ".*"/: "V"/; s/$/\\r/; 1s/^/\\xef\\xbb\\xbf/\' temp.json',
    **{
        f"vim, backupcopy={way}": f"vim -Nes -u NONE -i NONE -c 'set bsk= wb bkc={way}' "
        '-c \'/units/s/: ".*"/: "V"/\' -c wq temp.json < /dev/null'
        for way in ["auto", "yes", "no"]
    },
}


@FORMATS
def test_every_way_of_saving_changes_one_key_and_no_other_byte(version, mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", version)
    own = store / "temp" / (".zattrs" if version == 2 else "zarr.json")
    before = own.read_text()
    with mount(store, "--rw") as mounted:
        names = sorted(os.listdir(mounted.path))
        for number, (way, script) in enumerate(SAVES.items()):
            sh(script.replace('"V"', f'"V{number}"'), mounted.path)
            assert own.read_text() == before.replace('"K"', f'"V{number}"'), way
            assert sorted(os.listdir(mounted.path)) == names, way
            assert opened(store).temp.units == f"V{number}", way
        assert "ERROR" not in mounted.log.read_text()
    assert list(opened(store)) == ["temp"]


@FORMATS
def test_another_programs_change_survives(version, mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", version)
    with mount(store, "--rw") as mounted:
        file = mounted.path / "temp.json"
        document = json.loads(file.read_text())
        sh(
            "jq '.attributes.a = 1' temp.json > a; jq '.attributes.b = 2' temp.json > b",
            file.parent,
        )
        other = zarr.open_array(store / "temp")
        other.attrs.update(units="mK", theirs=3)
        other.append(VALUES)
        sh("mv a temp.json; mv b temp.json", mounted.path)
        del document["attributes"]["whole"]
        document["dimension_names"][1] = "lon"
        file.write_text(json.dumps(document))
    temp = opened(store).temp
    assert np.isnan(temp.attrs.pop("odd"))
    assert temp.attrs == {"units": "mK", "big": BIG, "theirs": 3, "a": 1, "b": 2}
    assert temp.sizes == {"time": 8, "lon": 3}


def test_threads_keep_each_others_keys(mount, tmp_path):
    store, all_have_read = dataset(tmp_path / "s.zarr", 3), threading.Barrier(3, timeout=60)

    def add(name):
        change(mounted.path / "group.json", lambda d: (d.update({name: 1}), all_have_read.wait()))

    with mount(store, "--rw") as mounted, ThreadPoolExecutor(3) as pool:
        list(pool.map(add, "abc"))
    assert opened(store).attrs == {"title": "old", "a": 1, "b": 1, "c": 1}


def test_an_old_copy_undoes_an_edit(mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", 3)
    with mount(store, "--rw") as mounted:
        for script in [
            "sed -i.bak s/old/new/ group.json; grep new group.json; mv group.json.bak group.json",
            "cp group.json ../b; echo {} > group.json; grep -v old group.json; cp ../b group.json",
            'for _ in 1 2; do sed -i s/old/x/ group.json; echo \'{"title":"old"}\' >group.json; '
            "done",
        ]:
            sh(script, mounted.path)
            assert opened(store).attrs == {"title": "old"}, script


@FORMATS
def test_refusals_name_the_field_and_leave_the_store(version, mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", version)
    before = files(store)
    with mount(store, "--rw") as mounted:
        file, staged = mounted.path / "temp.json", mounted.path / "tmp"
        text = file.read_text()
        wrong = {"shape": [5, 3], "dtype": "<f8", "chunks": [1, 1], "codecs": ["gzip"], "units": 1}
        wrong |= {"fill_value": 7, "dimension_names": ["a"], "attributes": [1], "shards": [8, 3]}
        texts = {name: json.dumps(json.loads(text) | {name: bad}) for name, bad in wrong.items()}
        texts |= {"invalid JSON on line": text[:-3], "empty": ""}
        for word, bad in texts.items():
            logged = len(mounted.log.read_text())
            fails_with(errno.EINVAL, file.write_text, bad)
            eventually(functools.partial(assert_logged, mounted, word, logged))
            staged.write_text(bad)
            fails_with(errno.EINVAL, staged.rename, file)
            assert file.read_text() == text
        staged.unlink()
        file.write_text(text)
        sh("touch temp.json; jq . temp.json > tmp; mv tmp temp.json", mounted.path)
        fails_with(errno.EPERM, file.unlink)
        fails_with(errno.EPERM, file.rename, mounted.path / "other.json")
    assert files(store) == before


@FORMATS
def test_a_copied_file_makes_an_empty_array(version, mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", version)
    with mount(store, "--rw") as mounted:
        sh("cp temp.json wind.json; cmp temp.json wind.json; cp temp.raw wind.raw", mounted.path)
        edit = '.shape = [9] | .chunks = [3] | .shards = null | .dimension_names = ["y"]'
        edit += ' | .dtype = "<i2" | .fill_value = 7 | .attributes = {}'
        sh(f"mkdir g; jq '{edit}' temp.json > tmp; mv tmp g/y.json", mounted.path)
        sh("echo '{\"note\": 1}' > notes.json; rm notes.json", mounted.path)
        bad = json.loads((mounted.path / "temp.json").read_text()) | {"dtype": "nonsense"}
        fails_with(errno.EINVAL, (mounted.path / "bad.json").write_text, json.dumps(bad))
    data, group = opened(store), zarr.open_group(store)
    xr.testing.assert_identical(data.wind, data.temp.rename("wind"))
    assert group["wind"].compressors == group["temp"].compressors
    assert (group["wind"].chunks, group["wind"].shards) == (
        group["temp"].chunks,
        group["temp"].shards,
    )
    assert (group["g/y"].dtype, group["g/y"][:].tolist()) == ("int16", [7] * 9)
    assert sorted(group.keys()) == ["g", "temp", "wind"]


@FORMATS
def test_create_like(version, cli, tmp_path):
    store, other = dataset(tmp_path / "s.zarr", version), tmp_path / "other.zarr"
    (tmp_path / "a.json").write_bytes(b'\xef\xbb\xbf{"units": "m",\r\n"n": 18446744073709551615}')
    cli("create", store, "same", "--like", "temp")
    flags = ["--dims", "time,y", "--attrs", tmp_path / "a.json", "--dtype", "int16", "--fill", "-1"]
    cli("create", store, "wind", "--like", "temp", *flags)
    cli("create", store, "fine", "--like", "temp", "--chunks", "1,3")
    cli("create", store, "z", "--shape", "5", "--dtype", "u1", "--dims", "z")
    cli("create", other, "temp", "--like", store / "temp", "--format", 5 - version)
    data, group = opened(store), zarr.open_group(store)
    xr.testing.assert_identical(data.same, xr.full_like(data.temp, np.nan).rename("same"))
    assert (data.wind.dims, data.wind.attrs) == (("time", "y"), {"units": "m", "n": BIG})
    assert (group["wind"].dtype, group["wind"].chunks, group["wind"][0, 0]) == ("int16", (2, 3), -1)
    for name, chunks in {"same": (2, 3), "fine": (1, 3)}.items():
        assert (group[name].compressors, group[name].chunks) == (group["temp"].compressors, chunks)
    xr.testing.assert_identical(
        xr.open_zarr(other, consolidated=False).temp.rename("same"), data.same
    )

    before = files(store)
    for flags in [["--like", "none"], ["--like", "temp", "--dims", "a"], ["--shape", "1"]]:
        assert cli("create", store, "same", "--overwrite", *flags, check=False).returncode == 2
    assert files(store) == before


def test_a_lock_orders_edits_of_one_key(mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", 3)
    count = "jq '.attributes.n += 1' temp.json > temp.json"
    with mount(store, "--rw") as one, mount(store, "--rw") as two:
        loop = f'for _ in 1 2 3 4; do flock temp.json sh -c "{count}"; done'
        sh(f"(cd {one.path}; {loop}) & (cd {two.path}; {loop}); wait $!", tmp_path)
    assert opened(store).temp.n == 8


@FORMATS
def test_a_kill_loses_no_finished_edit_and_tears_none(version, mount, tmp_path):
    store, done = dataset(tmp_path / "s.zarr", version), 0
    for delay in [0.001, 0.01, 0.03]:
        mounted = mount(store, "--rw")
        killer = threading.Timer(delay, os.kill, (mounted.pid, signal.SIGKILL))
        with pytest.raises(OSError):
            while True:
                pair = {"a": done + 1, "b": -done - 1}
                change(
                    mounted.path / "temp.json", lambda d, pair=pair: d["attributes"].update(pair)
                )
                done += 1
                if killer.ident is None:
                    killer.start()
        killer.join()
        mounted.discard()
        own = zarr.open_array(store / "temp")
        assert own.attrs["a"] == -own.attrs["b"] and own.attrs["a"] in (done, done + 1)
        assert xr.open_zarr(store, consolidated=True).temp.a in (done, own.attrs["a"])
    with mount(store, "--rw") as mounted:
        change(mounted.path / "temp.json", lambda _: None)
    temp = opened(store).temp
    assert (temp.big, temp.values.tolist()) == (BIG, VALUES.tolist())


def test_bucket(mount, tmp_path, tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        for version, driver in {2: "zarr", 3: "zarr3"}.items():
            name = f"v{version}"
            bucket.upload(dataset(tmp_path / name, version), name)
            flags = [bucket.url(name), "--rw", "--allow-delete", *bucket.flags]
            with mount(*flags) as one, mount(*flags) as two:
                # TensorStore reads no bare NaN.
                change(one.path / "temp.json", lambda d: d["attributes"].pop("odd"))
                loop = (
                    "for i in 1 2 3; do jq .attributes.$1$i=$i temp.json >t; mv t temp.json; done"
                )
                sh(f"f() {{ cd $2; {loop}; }}; f a {one.path} & f b {two.path}; wait $!", tmp_path)
                sh("sed -i s/old/new/ group.json; sed -i s/time/day/ temp.json", one.path)
                sh("cp temp.json wind.json; cp temp.json gone.json; rm gone.raw", two.path)
            data = opened(bucket.download(name, tmp_path / f"{name}-after"))
            assert (sorted(data), data.title, data.wind.dims) == (
                ["temp", "wind"],
                "new",
                ("day", "x"),
            )
            assert {f"{who}{i}" for who in "ab" for i in (1, 2, 3)} <= set(data.temp.attrs)
            array = ts.open({"driver": driver, "kvstore": bucket.kvstore(f"{name}/temp")}).result()
            np.testing.assert_array_equal(array.read().result(), VALUES)
            assert version == 2 or array.domain.labels == ("day", "x")


def test_netcdf_c_sees_every_change(cli, mount, tmp_path):
    store = tmp_path / "n.zarr"
    url = f"file://{store}#mode=nczarr,file"
    with netCDF4.Dataset(url, "w") as data:
        data.createDimension("time", None)
        data.createDimension("x", 3)
        temp = data.createVariable("temp", "f4", ("time", "x"), chunksizes=(1, 3))
        temp[:4], temp.count, temp.gain, temp.note = VALUES, np.int16(3), np.int16(1), "text"
        data.createVariable("time", "i4", ("time",), chunksizes=(2,))[:4] = range(4)
        data.createVariable("old", "i4", ("x",))
    zarr.consolidate_metadata(store, zarr_format=2)
    with mount(store, "--rw", "--allow-grow", "--allow-delete") as mounted:
        z = mounted.path
        for name, step in {"temp": VALUES[0], "time": np.int32(4)}.items():
            with open(z / f"{name}.raw", "ab") as file:
                file.write(step.tobytes())
        edits = {"count": 4, "gain": 1.5, "note": 2, "none": [], "mixed": [1, 2.5]}
        change(z / "temp.json", lambda d: d["attributes"].update(edits))
        change(z / "group.json", lambda d: d.update(title="new"))
        sh("mkdir g gone; rmdir gone; cp temp.json g/wind.json; rm old.npy", z)
        change(z / "temp.json", lambda d: d.update(dimension_names=["time", "lon"]))
        swap = {"dimension_names": ["x", "lon"]}
        fails_with(errno.EINVAL, change, z / "temp.json", lambda d: d.update(swap))
        np.save(z / "g/again.npy", np.zeros(5))
        (z / "g/again.npy").unlink()
        np.save(z / "g/again.npy", np.arange(2))
        np.save(z / "complex.npy", np.zeros(2, "c8"))
    cli("create", store, "new/er", "--like", "time")
    cli("create", store, "made", "--shape", "5", "--dtype", "i2", "--dims", "time")
    with netCDF4.Dataset(url) as data:
        temp = data["temp"]
        assert (sorted(data.variables), list(data["new"].variables)) == (
            ["made", "temp", "time"],
            ["er"],
        )
        assert list(data.groups) == ["g", "new"]
        assert (temp.dimensions, data["g/wind"].dimensions) == (("time", "lon"), ("time", "x"))
        assert data.dimensions["time"].isunlimited() and data.title == "new"
        np.testing.assert_array_equal(temp[:], [*VALUES, VALUES[0]])
        assert (temp.count.dtype, temp.count, temp.gain, temp.note) == ("int16", 4, 1.5, 2)
        assert (temp.mixed.tolist(), data["g/again"][:].tolist()) == ([1, 2.5], [0, 1])
    for key, copy in json.loads((store / ".zmetadata").read_text())["metadata"].items():
        assert copy == json.loads((store / key).read_text()) or key.endswith(".zarray"), key


def test_a_copy_with_no_dot_stays_true(mount, tmp_path):
    store = dataset(tmp_path / "s.zarr", 2)
    (store / ".zmetadata").rename(store / "zmetadata")
    with mount(store, "--rw", "--allow-delete") as mounted:
        sh("cp temp.json wind.json; rm temp.npy; sed -i s/old/new/ group.json", mounted.path)
    with mount(store, "--consolidated") as mounted:
        assert (mounted.path / "wind.npy").exists()
    (store / "zmetadata").rename(store / ".zmetadata")
    assert (list(opened(store)), opened(store).title) == (["wind"], "new")
