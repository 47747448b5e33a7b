"""Has anndata write stores, and compares what it reads from them and from their group.h5.

usage: anndata_stores.py write DIRECTORY | compare DIRECTORY MOUNT
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse


def full():
    rng = np.random.default_rng(0)
    x = (rng.poisson(0.5, (6, 4))).astype("f4")
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical(["T", "B", None, "größe", "T", "B"]),
            "stage": pd.Categorical([3, 1, 2, 1, 1, 3], ordered=True),
            "name": np.array(["", "a", "😀", "b c", "d", "e"], object),
            "note": pd.array(["x", None, "", "y", "z", None], "string"),
            "count": pd.array([1, None, 3, 4, 5, 6], "Int32"),
            "maybe": pd.array([True, None, False, True, True, None], "boolean"),
            "kept": rng.random(6) < 0.5,
            "score": rng.random(6),
        },
        index=pd.Index([f"cell-{i}" for i in range(6)], name="barcode"),
    )
    names = np.rec.fromarrays([["CD4", "größe"], ["", "MS4A1"]], [("0", "O"), ("B cells", "O")])
    data = ad.AnnData(
        sparse.csr_matrix(x),
        obs=obs,
        layers={"mask": x > 0, "csc": sparse.csc_matrix(x), "zero": sparse.csr_matrix(x * 0)},
        obsm={"pca": rng.random((6, 2)).astype("f2"), "frame": obs[["kind", "score"]]},
        obsp={"near": sparse.csr_matrix(rng.random((6, 6)) < 0.3)},
        uns={
            "text": "größe",
            "blank": "",
            "nothing": None,
            "scalars": {"int": 3, "float": 0.5, "yes": True, "z": np.complex64(1j), "none": {}},
            "colours": ["#fff", "red"],
            "no items": [],
            "ranks": {"names": names, "scores": np.ones(2, [("0", "f4"), ("B cells", "f4")])},
            "empty frame": pd.DataFrame(),
            "no rows": obs.iloc[:0, :3],
        },
    )
    data.raw = data.copy()
    return data


STORES = {
    "dense": lambda: ad.AnnData(np.arange(24.0).reshape(6, 4)),
    "sparse": full,
    "empty": ad.AnnData,
}
PARTS = ["X", "obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw"]


def assert_same(got, want, where):
    if isinstance(want, ad.AnnData | ad.Raw):
        for part in PARTS if isinstance(want, ad.AnnData) else ["X", "var", "varm"]:
            assert_same(getattr(got, part), getattr(want, part), f"{where}/{part}")
    elif isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want, check_exact=True, obj=where)
    elif sparse.issparse(want):
        assert got.format == want.format, where
        assert_same(got.toarray(), want.toarray(), where)
    elif isinstance(want, np.ndarray):
        # anndata gives strings as objects from any HDF5 file.
        dtype = object if want.dtype.kind == "T" else want.dtype
        assert (got.dtype, got.shape, got.tolist()) == (dtype, want.shape, want.tolist()), where
    elif hasattr(want, "keys"):
        assert set(got) == set(want), where
        for key in want:
            assert_same(got[key], want[key], f"{where}/{key}")
    else:
        assert (type(got), got) == (type(want), want), where


def main(action, directory, mount=None):
    ad.settings.allow_write_nullable_strings = True
    for version in (2, 3):
        for kind, make in STORES.items():
            name = f"{kind}{version}"
            if action == "write":
                ad.settings.auto_shard_zarr_v3 = version == 3
                ad.settings.zarr_write_format = version
                make().write_zarr(Path(directory, name), convert_strings_to_categoricals=False)
                continue
            want, file = ad.read_zarr(Path(directory, name)), Path(mount, name, "group.h5")
            assert_same(ad.read_h5ad(file), want, name)
            backed = ad.read_h5ad(file, backed="r")
            assert (backed.raw is None) == (want.raw is None), name
            if kind != "empty":
                assert_same(backed.X[1:4], want.X[1:4], f"part of {name}")
                assert_same(backed.to_memory(), want, f"backed {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
