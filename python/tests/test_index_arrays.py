"""Arrays of integers, masks, oindex, vindex and padded boxes, against numpy and zarr-python."""

import json

import numpy as np
import pytest
import zarr
import zarrfs
from samples import (
    LAYOUTS,
    assert_same,
    orthogonal,
    padded_crops,
    random_array_key,
    random_indices,
    random_mask,
    random_orthogonal_key,
    random_values,
    write_array,
    write_samples,
)
from zarrfs import _plan, _protocol, _threads, _transfer


@pytest.fixture(scope="module")
def samples(module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    models = write_samples(store)
    return module_mount(store).path, models, store


@pytest.fixture(params=["whole", "cut up"])
def planning(request, monkeypatch):
    """Small arrays must also meet what large ones do: tiles, and boxes that are worth saving."""
    if request.param == "cut up":
        monkeypatch.setattr(_transfer, "_HOST_TILE", 8000)
        monkeypatch.setattr(_transfer, "_GATHERED", 3000)
        monkeypatch.setattr(_transfer, "CACHED", 3000)
        monkeypatch.setattr(_plan, "_BOX_COST", 30)


@pytest.mark.usefixtures("planning")
@pytest.mark.parametrize("name", LAYOUTS)
def test_random_keys_equal_numpy(samples, name):
    model, rng = samples[1][name], np.random.default_rng(20)
    with zarrfs.open(samples[0] / name) as array:
        for _ in range(40):
            key = random_array_key(rng, model)
            got, want = array[key], model[key]
            assert type(got) is type(want), key
            assert_same(got, want, key)
            key = random_orthogonal_key(rng, model.shape)
            mesh, shape = orthogonal(key, model.shape)
            assert_same(array.oindex[key], model[mesh].reshape(shape), key)


def test_oindex_and_vindex_equal_zarr_pythons(samples):
    theirs, rng = zarr.open_array(samples[2] / "swapped"), np.random.default_rng(21)
    with zarrfs.open(samples[0] / "swapped") as ours:
        keys = [
            ("vindex", (1, -2)),
            ("vindex", ([1, 2], 3)),
            ("oindex", (1, 2)),
            ("oindex", [2, 1]),
        ]
        for _ in range(8):
            points = random_indices(rng, 9, (3, 1)), random_indices(rng, 11, (4,))
            keys += [
                ("oindex", random_orthogonal_key(rng, ours.shape)),
                ("vindex", tuple(np.array(each, int) for each in points)),
                ("vindex", random_mask(rng, ours.shape)),
            ]
        for kind, key in keys:
            got = getattr(ours, kind)[key]
            assert_same(got, np.asarray(getattr(theirs, kind)[key], "<i8"), (kind, key))
        for kind, key in [
            ("vindex", [1, 2]),
            ("vindex", np.s_[[1, 2], :]),
            ("vindex", np.ones(9, bool)),
            ("oindex", np.ones((9, 11), bool)),
            ("oindex", np.zeros((2, 2), int)),
        ]:
            for array in (ours, theirs):
                with pytest.raises(IndexError):
                    getattr(array, kind)[key]


@pytest.mark.parametrize(
    "key",
    [
        [0, 23],
        [-24],
        [1.0],
        [2**70],
        np.array([], float),
        np.ones(22, bool),
        np.ones((23, 17, 30, 1), bool),
        ([0, 1], [0, 1, 2]),
        ([0], [0], [0], [0]),
    ],
)
def test_what_numpy_refuses_is_refused(samples, key):
    with zarrfs.open(samples[0] / "cube") as array:
        for each in (array, samples[1]["cube"]):
            with pytest.raises(IndexError):
                each[key]
        with pytest.raises(IndexError):
            array[np.array([2**64 - 1], "u8")]


@pytest.mark.usefixtures("planning")
def test_zarr_python_reads_what_was_assigned(mount, tmp_path):
    models, rng = write_samples(tmp_path), np.random.default_rng(22)
    group = zarrfs.open(mount(tmp_path, "--rw").path)
    for name in ("cube", "sharded", "swapped", "records", "scalar"):
        model = models[name]
        with group[name] as array:
            for _ in range(4):
                key = random_array_key(rng, model)
                shape = [1 if rng.random() < 0.2 else n for n in model[key].shape]
                if isinstance(key, np.ndarray) and key.dtype == bool:
                    shape = model[key].shape
                model[key] = array[key] = random_values(rng, shape[::-1], model.dtype).T
                key = random_orthogonal_key(rng, model.shape)
                mesh, shape = orthogonal(key, model.shape)
                array.oindex[key] = values = random_values(rng, shape, model.dtype)
                model[mesh] = values.reshape(model[mesh].shape)
                assert_same(array[...], model, name)
        assert_same(np.asarray(zarr.open_array(tmp_path / name)[...], model.dtype), model, name)


@pytest.mark.usefixtures("planning")
def test_boxes_may_cross_the_edge_with_a_pad(samples):
    model, rng = samples[1]["cube"], np.random.default_rng(23)
    with zarrfs.open(samples[0] / "cube") as array:
        for shape, pad in [((3, 2, 5), np.nan), ((30, 1, 40), 0), ((1, 1, 1), -1)]:
            origins = rng.integers(-8, 32, size=(60, 3))
            want = padded_crops(model, origins, shape, pad)
            assert_same(array.read_boxes(origins, shape, pad=pad), want)
        for far in ([(-(2**63), 0, 0), (2**63 - 1, 0, 0)], np.array([(2**64 - 1, 0, 0)], "u8")):
            assert (array.read_boxes(far, (2, 2, 2), pad=0.5) == 0.5).all()
        assert_same(array.read_boxes([(1, 1, 1)], (2, 2, 2), pad=9)[0], model[1:3, 1:3, 1:3])
        with pytest.raises(ValueError, match="one value"):
            array.read_boxes([(-1, 0, 0)], (2, 2, 2), pad=[1, 2])


@pytest.fixture
def selections(monkeypatch):
    """The boxes of each batch that is selected."""
    seen, request = [], _protocol.Handle._request

    def note(handle, operation, rows, *rest):
        if operation in (_protocol._SELECT, _protocol._READ):
            seen.append(rows)
        return request(handle, operation, rows, *rest)

    monkeypatch.setattr(_protocol.Handle, "_request", note)
    return seen


def test_a_call_is_one_batch_that_decodes_each_needed_chunk_once(mount, tmp_path, selections):
    rng = np.random.default_rng(24)
    model = random_values(rng, (40, 40), "i4")
    numbers = np.add.outer(np.arange(40) // 8 * 5, np.arange(40) // 8)
    rows, columns = [30, 1, 31, 1, 2], [39, 0, 38]
    keys = [rows, np.s_[::-17, columns], (rows[:3], columns), np.ix_(rows, columns), model > 247]
    for name in range(len(keys)):
        write_array(tmp_path / str(name), model, (8, 8))
    mounted, decoded = mount(tmp_path, "--device", "cpu"), 0
    for name, key in enumerate(keys):
        with zarrfs.open(mounted.path / str(name)) as array:
            assert_same(array[key], model[key])
        decoded += len(np.unique(numbers[key])) * 8 * 8 * 4
        assert (mounted.status()["bytes_decoded_cpu"], len(selections)) == (decoded, name + 1)


def test_samples_keep_their_order_though_a_few_repeat(mount, tmp_path, selections):
    model = random_values(np.random.default_rng(25), (40, 6, 5), "u2")
    write_array(tmp_path / "a", model, (1, 6, 5))
    mounted, rows = mount(tmp_path, "--device", "cpu"), [31, 2, 17, 9, 2, 39, 0, 12]
    with zarrfs.open(mounted.path / "a") as array:
        assert_same(array[rows], model[rows])
    assert [batch[:, 0].tolist() for batch in selections] == [rows]
    assert mounted.status()["bytes_decoded_cpu"] == 7 * model[0].nbytes


def test_rows_that_share_chunks_need_little_cache(mount, tmp_path, monkeypatch):
    monkeypatch.setattr(_transfer, "CACHED", 1 << 20)
    monkeypatch.setattr(_threads, "_MOST", 2)
    rng = np.random.default_rng(27)
    model = np.resize(np.arange(251, dtype="u1"), (64, 600, 800))
    write_array(tmp_path / "a", model, (64, 100, 100))
    mounted, rows = mount(tmp_path, "--cache", "16M", "--device", "cpu"), rng.permutation(64)[:5]
    with zarrfs.open(mounted.path / "a") as array:
        assert_same(array[rows], model[rows])
    assert mounted.status()["bytes_decoded_cpu"] < 1.5 * model.nbytes


def test_tiles_share_no_chunk_and_touch_no_other(samples, selections, monkeypatch):
    monkeypatch.setattr(_transfer, "_HOST_TILE", 1000)
    model, rng = samples[1]["cube"], np.random.default_rng(25)
    numbers = (np.moveaxis(np.indices(model.shape), 0, -1) // (5, 4, 7)) @ (10_000, 100, 1)
    with zarrfs.open(samples[0] / "cube") as array:
        for _ in range(60):
            monkeypatch.setattr(_plan, "_BOX_COST", rng.choice([30, 1 << 16]))
            selections.clear()
            array[key := random_array_key(rng, model)]
            touched = [
                {n for r in rows for n in numbers[tuple(map(slice, r[:3], r[:3] + r[3:]))].flat}
                for rows in selections
            ]
            assert sorted(n for each in touched for n in each) == sorted({*numbers[key].flat}), key


def test_samples_are_one_batch_and_a_large_box_is_one_scan(mount, tmp_path, selections):
    rng = np.random.default_rng(26)
    model = random_values(rng, (600, 3, 64, 64), "u1")
    write_array(tmp_path / "a", model, (20, 3, 64, 64), compressors=None)
    with zarrfs.open(mount(tmp_path).path / "a") as array:
        for key in (rng.integers(600, size=256), np.s_[1:, :, 1:]):
            assert_same(array[key], model[key])
    assert len(selections) == 2


def test_an_irregular_grid_is_read_only_where_it_is_indexed(mount, tmp_path):
    model = np.arange(20, dtype="u1")
    write_array(tmp_path / "a", model, (20,), compressors=None)
    metadata = json.loads((tmp_path / "a/zarr.json").read_text())
    grid = {"kind": "inline", "chunk_shapes": [[5, 4, 11]]}
    metadata["chunk_grid"] = {"name": "rectilinear", "configuration": grid}
    (tmp_path / "a/zarr.json").write_text(json.dumps(metadata))
    for number, data in enumerate([model[:5].tobytes(), b"short", model[9:].tobytes()]):
        (tmp_path / f"a/c/{number}").write_bytes(data)
    with zarrfs.open(mount(tmp_path).path / "a") as array:
        assert array[[9, 10, 11, 4, 3]].tolist() == [9, 10, 11, 4, 3]
