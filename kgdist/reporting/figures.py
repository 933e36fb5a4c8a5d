"""The report's pictures."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kgdist.runs.history import TITLES, History

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b8a800", "#555555")
SIDE = 200  # of a plot, in its own units


def curves(history: History) -> str:
    """An image's address that holds the image: the loss, the validations and the components, by epoch."""
    steps = list(enumerate(history, 1))
    panels = {
        "Loss": {
            s: [(n, e["loss"]) for n, e in steps if e["stage"] == s] for s in dict.fromkeys(e["stage"] for e in history)
        },
        "On valid": {
            title: [(n, e["valid"][key]) for n, e in steps if key in e.get("valid", {})]
            for key, title in TITLES.items()
        },
        "Components": {"in all relations": [(n, e["components"]) for n, e in steps if "components" in e]},
    }
    panels = {title: lines for title, lines in panels.items() if any(lines.values())}
    figure = Figure(figsize=(4 * len(panels), 2.8), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for colour, (name, points) in zip(COLOURS, lines.items(), strict=False):
            if points:
                axes.plot(
                    *zip(*points, strict=True), label=name, color=colour, marker="." if len(points) < 30 else None
                )
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return _address(figure)


def calibration_plot(chances: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    """How often top answers [n] are right, by tenths of their probability: an `image`, and the expected `error`."""
    bins = (10 * chances).astype(int).clip(max=9)
    counts, stated, found = (np.bincount(bins, values)[np.unique(bins)] for values in (None, chances, hits))
    axes = (figure := Figure(figsize=(3.6, 3.4), layout="constrained")).subplots()
    axes.plot([0, 1], [0, 1], color="#aaaaaa", linestyle=":")
    axes.scatter(stated / counts, found / counts, s=15 + 250 * counts / counts.max(), color=COLOURS[0], clip_on=False)
    axes.set(xlabel="probability of the top answer", ylabel="share that is right", xlim=(0, 1), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    return {"image": _address(figure), "error": np.abs(stated - found).sum() / len(hits), "questions": len(hits)}


def _address(figure: Figure) -> str:
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def offset_plot(offsets: np.ndarray, membership: np.ndarray) -> dict[str, Any] | None:
    """Offsets [n, D] on their first two principal axes, as one SVG path of dots for each component."""
    if not len(offsets):
        return None
    directions, spreads, _ = np.linalg.svd(offsets - offsets.mean(axis=0), full_matrices=False)
    points = np.zeros((len(offsets), 2))
    points[:, : len(spreads[:2])] = directions[:, :2] * spreads[:2]
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    points = (SIDE * (0.5 + 0.47 * points / max(np.abs(points).max(), 1e-12))).round().astype(int)
    return {
        "paths": {int(m): "".join(f"M{x} {y}h0" for x, y in points[membership == m]) for m in np.unique(membership)},
        "variance": float((spreads[:2] ** 2).sum() / max((spreads**2).sum(), 1e-24)),
    }
