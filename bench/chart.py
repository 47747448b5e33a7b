"""Draw the rates in the JSON files of `python -m bench`. Later files replace earlier figures."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

_CONTENDERS = {
    "auto": ("zarrfs", "#0b6fb8"),
    "cpu": ("zarrfs --device cpu", "#8fc1e6"),
    "TensorStore": ("TensorStore", "#e08a1e"),
    "zarr-python": ("zarr-python", "#b5498f"),
    "plain file": ("uncompressed file in RAM", "#8a8a8a"),
}


def draw(rates: dict[str, dict[str, float]], title: str) -> Figure:
    """Return one group of bars for each piece of work, from its GB/s by contender."""
    bars = sum(len(group) + 1 for group in rates.values())
    figure = Figure(figsize=(9, 1.4 + 0.16 * bars), layout="constrained")
    axes = figure.subplots()
    y, ticks, legend = 0, [], {}
    for group in rates.values():
        ticks.append(y + (len(group) - 1) / 2)
        for contender, (label, color) in _CONTENDERS.items():
            if contender in group:
                legend[label] = axes.barh(y, group[contender], height=0.9, color=color, label=label)
                axes.bar_label(legend[label], fmt="%.1f", padding=3, fontsize=8)
                y += 1
        y += 1
    axes.set_yticks(ticks, list(rates))
    axes.set_ylim(y - 1, -1)
    axes.set_xlabel("GB/s of decoded data")
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=legend.values(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def main() -> None:
    """Draw every piece of work that both zarrfs and a rival did."""
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("picture", type=Path, help="a .png or .svg file")
    args = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in args.results]
    rates: dict[str, dict[str, float]] = {}
    for m in (m for report in reports for m in report["measurements"]):
        if m["gb_per_s"] and m["contender"] in _CONTENDERS:
            rates.setdefault(m["work"], {})[m["contender"]] = m["gb_per_s"]
    compared = {work: group for work, group in rates.items() if set(group) - {"auto", "cpu"}}
    host = reports[-1]["host"]
    draw(compared, f"{host['gpu'] or 'No GPU'}, {host['cores']} cores").savefig(
        args.picture, dpi=130
    )


if __name__ == "__main__":
    main()
