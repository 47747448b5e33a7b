"""Tools that preserve extended attributes find none, and say nothing."""

import errno
import os
import subprocess

import numpy as np
import pytest
import zarr


@pytest.fixture
def mounted(tmp_path, mount):
    group = zarr.open_group(tmp_path / "store", mode="w")
    group.create_array("g/a", data=np.arange(6))
    return mount(tmp_path / "store", "--rw").path


def quietly(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_list_stays_empty_after_refusals(mounted):
    for path in (mounted, mounted / "g/a.npy", mounted / "group.nc"):
        with pytest.raises(OSError, match=os.strerror(errno.EOPNOTSUPP)):
            os.getxattr(path, "user.a")
        assert os.listxattr(path) == []
    with pytest.raises(OSError, match=os.strerror(errno.EOPNOTSUPP)):
        os.setxattr(mounted / "g/a.npy", "user.a", b"1")
    quietly("ls", "-lR", mounted)


@pytest.mark.parametrize("tool", ["cp -a", "cp --preserve=xattr -r", "rsync -aX", "rsync -aAX"])
def test_copies_in_both_directions(mounted, tmp_path, tool):
    out = tmp_path / "out"
    quietly(*tool.split(), mounted / "g", out)
    (copied,) = out.rglob("a.npy")
    np.save(copied, np.arange(6) * 2)
    os.utime(copied, (0, 0))  # or rsync might find nothing to do
    for name in ("a.npy", "new.npy"):
        quietly(*tool.split(), copied, mounted / "g" / name)
        assert np.load(mounted / "g" / name).tolist() == [0, 2, 4, 6, 8, 10]
