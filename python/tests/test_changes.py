"""Attributes and appends, read back by zarr-python."""

import copy
import json
import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
import zarrfs
from samples import assert_same, random_values
from zarrfs import _append

VALUES = np.arange(30, dtype="f4").reshape(5, 6)
KEPT = {"large": 2**70 + 1, "missing": math.inf, "one": 1.0}
formats = pytest.mark.parametrize("zarr_format", [2, 3])


def make_store(zarr_format=3):
    root = zarr.create_group("s.zarr", zarr_format=zarr_format, attributes=KEPT)
    root.create_array("a", data=VALUES, chunks=(2, 4), attributes=KEPT)


def stored(name):
    return zarr.open(os.path.join("s.zarr", name), mode="r+")


@formats
def test_every_change_to_attributes_is_stored(home, zarr_format):
    make_store(zarr_format)
    with zarrfs.open("s.zarr", mode="r+") as group:
        for name, attrs in [("", group.attrs), ("a", group["a"].attrs)]:
            stored(name).attrs["theirs"] = "since ours was opened"
            want = {**KEPT, "theirs": "since ours was opened"}
            for change in [
                lambda d: d.__setitem__("units", "°C " * 99),
                lambda d: d.update({"units": "K", "range": [1, 2.5]}, nested={"x": None}),
                lambda d: d.setdefault("flag", True),
                lambda d: d.__ior__({"large": 2**70 + 2, "one": 1}) and None,
                lambda d: d.pop("range"),
                lambda d: d.pop("range", 7),
                lambda d: d.__delitem__("nested"),
                lambda d: d.popitem(),
            ]:
                assert change(attrs) == change(want)
                assert json.dumps(stored(name).attrs.asdict(), sort_keys=True) == json.dumps(
                    want, sort_keys=True
                )
            attrs.update(scale=np.float32(0.5), levels=np.arange(2), fill=math.nan)
            assert (stored(name).attrs["scale"], attrs["levels"]) == (0.5, [0, 1])
            assert str(stored(name).attrs["fill"]).lower() == "nan"
            for key, value in [("bad", {1, 2}), (1, 2)]:
                with pytest.raises(TypeError):
                    attrs[key] = value
            copy.copy(attrs)["bad"] = 1
            attrs.clear()
            assert (attrs, list(stored(name).attrs)) == ({}, ["theirs"])
    with zarrfs.open("s.zarr/a", mode="r+") as array:
        array.attrs["root"] = 1
    assert stored("a").attrs["root"] == 1


def test_a_refused_change_raises_and_changes_nothing(home, mount):
    make_store()
    with zarrfs.open("s.zarr") as own:
        by_hand = zarrfs.open(mount("s.zarr").path)
        writable = mount("s.zarr", "--rw").path
        for group in (own, by_hand, zarrfs.open(writable, mode="r")):
            for attrs in (group.attrs, group["a"].attrs):
                with pytest.raises(OSError, match="read-only"):
                    attrs["units"] = "K"
                assert "units" not in attrs
            with pytest.raises(OSError, match="read-only"):
                group["a"].append(VALUES)
    with zarrfs.open(writable / "a") as array:
        with pytest.raises(OSError, match="--allow-grow"):
            array.append(VALUES)
        for unfit in (VALUES[0], VALUES[:, 1:], 1):
            with pytest.raises(ValueError, match="shape"):
                array.append(unfit)
    assert_same(stored("a")[:], VALUES)
    assert stored("a").attrs.asdict() == stored("").attrs.asdict() == KEPT


@formats
def test_append_grows_the_array(home, zarr_format, monkeypatch):
    monkeypatch.setattr(_append, "_BLOCK", 50)
    make_store(zarr_format)
    model, rng = VALUES, np.random.default_rng(30)
    with zarrfs.open("s.zarr", mode="r+") as group:
        array, older = group["a"], group["a"]
        for values in (VALUES[::-1], [[7] * 6], VALUES[:0], random_values(rng, (6, 9), ">i2").T):
            model = np.concatenate([model, values], dtype="f4")
            assert array.append(values) == array.shape == model.shape
            assert_same(array[...], model)
            assert_same(stored("a")[:], model)
        model[-1] = array[-1] = 3
        model[0] = older[0] = 4
        assert_same(older[...], model[:5])
        assert_same(pickle.loads(pickle.dumps(older))[...], model)


def test_appends_land_whole_or_not_at_all(home, monkeypatch):
    make_store()
    with zarrfs.open("s.zarr", mode="r+") as group:
        array = group["a"]
        with open(f"{group.path}/a.raw", "r+b", buffering=0) as raw:
            raw.truncate(24)
            with pytest.raises(OSError, match="truncated"):
                array.append(VALUES)
            raw.write(VALUES.tobytes())
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: array.append(np.full((3, 6), n)), range(4)))
        assert array.shape == (17, 6)

        def interrupted(values):
            yield memoryview(VALUES.tobytes())
            raise KeyboardInterrupt

        monkeypatch.setattr(_append, "_blocks", interrupted)
        with pytest.raises(KeyboardInterrupt):
            array.append(VALUES)
    assert_same(stored("a")[:5], VALUES)
    assert sorted(stored("a")[5:].reshape(-1, 18).tolist()) == [[n] * 18 for n in range(4)]
