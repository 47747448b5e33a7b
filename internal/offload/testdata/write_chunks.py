"""Write chunks with the C libraries, whose streams use codes that Go's encoders do not.

A file's name is its codec, a label, and its decoded size.
"""

from pathlib import Path

import numcodecs
import numpy as np

rng = np.random.default_rng(1)
wave = 300 * np.sin(np.arange(200_000) / 700)
spikes = (rng.random(len(wave)) < 0.02) * rng.integers(9, size=len(wave))
counts = (wave + 400 + spikes).astype("<u2")
noisy = (np.round(64 * wave[:10_000] / 12 + 6 * rng.standard_normal(10_000)) / 64).astype("<f4")
CHUNKS = {
    "zstd-counts": (numcodecs.Zstd(3), counts),
    "zstd-thorough": (numcodecs.Zstd(19), counts),
    "zstd-noisy": (numcodecs.Zstd(3), noisy),
    "blosc-zstd": (numcodecs.Blosc("zstd", 5, numcodecs.Blosc.SHUFFLE), counts),
    "blosc-lz4": (numcodecs.Blosc("lz4", 5, numcodecs.Blosc.BITSHUFFLE), counts),
    "zlib-noisy": (numcodecs.Zlib(6), noisy),
}
for name, (codec, values) in CHUNKS.items():
    Path(__file__).with_name(f"{name}.{values.nbytes}").write_bytes(codec.encode(values))
