"""Draws the README's picture from a mounted array of synthetic data.

Usage: python make_picture.py ZARRFS OUTPUT.png
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt
import zarr
from matplotlib.figure import Figure
from PIL import Image

SHAPE = (360, 1080)
CHUNK = 120
BACKGROUND = "#0d1117"


def stirred_dye() -> npt.NDArray[np.float32]:
    """Return bands of dye after a few vortices have wound them up."""
    height, width = SHAPE
    y, x = np.mgrid[:height, :width] / height
    z = x + 1j * y
    rng = np.random.default_rng(3)
    for i, across in enumerate(np.linspace(0.25, width / height - 0.25, 7)):
        centre = across + 1j * (0.5 + (-1) ** i * rng.uniform(0.05, 0.2))
        radius, turn = rng.uniform(0.17, 0.3), (-1) ** i * rng.uniform(5, 9)
        z = centre + (z - centre) * np.exp(1j * turn * np.exp(-((abs(z - centre) / radius) ** 2)))
    return np.asarray(np.sin(np.pi * z.imag) ** 2 + 0.08 * np.sin(40 * z.imag), np.float32)


def draw(field: npt.NDArray[np.float32], output: Path) -> None:
    figure = Figure(figsize=(9, 3.35), facecolor=BACKGROUND)
    axes = figure.add_axes((0, 0, 1, 3 / 3.35))
    axes.imshow(field, cmap="magma", interpolation="nearest")
    for row in range(CHUNK, SHAPE[0], CHUNK):
        axes.axhline(row, color="white", linewidth=0.5, alpha=0.35)
    for column in range(CHUNK, SHAPE[1], CHUNK):
        axes.axvline(column, color="white", linewidth=0.5, alpha=0.35)
    axes.set_axis_off()
    chunks = field.size // CHUNK**2
    caption = f'plt.imshow(np.load("/mnt/z/dye.npy"))  # {chunks} zstd chunks, one plain file'
    figure.text(0.012, 0.945, caption, color="#e6edf3", family="monospace", size=11, va="center")
    figure.savefig(output, dpi=100)
    with Image.open(output) as image:  # a palette keeps the file small
        image.convert("RGB").quantize(256).save(output, optimize=True)


def main(zarrfs: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        store, mount = Path(scratch, "flow.zarr"), Path(scratch, "z")
        zarr.create_array(store, name="dye", data=stirred_dye(), chunks=(CHUNK, CHUNK))
        mount.mkdir()
        subprocess.run([zarrfs, "mount", store, mount], check=True)
        try:
            field = np.load(mount / "dye.npy")
        finally:
            subprocess.run([zarrfs, "unmount", mount], check=True)
    draw(field, Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
