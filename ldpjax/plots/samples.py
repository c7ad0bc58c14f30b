"""The data on which a detector errs: a few typical cases, beside the average of them all."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ldpjax import checks
from ldpjax.plots.style import COLOURS, axes, say_empty

Kind = Literal["image", "series"]
Part = Literal["abs", "real", "imag"]
_PARTS: dict[str, Any] = {"abs": np.abs, "real": np.real, "imag": np.imag}
_PART_NAMES = {"abs": "magnitude", "real": "real part", "imag": "imaginary part"}
_MOST = 64


def _typical(weights: NDArray[Any], count: int) -> NDArray[Any]:
    """Distinct rows, by systematic resampling, so that each is shown as often as it is likely."""
    positions = (np.arange(count) + 0.5) / count
    return np.unique(np.searchsorted(np.cumsum(weights), positions))


def _series(ax: Axes, x: NDArray[Any], weights: NDArray[Any], rows: NDArray[Any]) -> None:
    index = np.arange(x.shape[1])
    low, high = np.quantile(x, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    lines = ax.plot(index, x[rows].T, color=COLOURS[1], linewidth=0.7, alpha=0.6)
    lines[0].set_label("typical cases")
    ax.plot(index, weights @ x, color=COLOURS[0], linewidth=2, label="mean")
    ax.fill_between(index, low, high, color=COLOURS[0], alpha=0.2, linewidth=0, label="5% to 95%")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("index")
    ax.legend(frameon=False)


def _images(ax: Axes, x: NDArray[Any], weights: NDArray[Any], rows: NDArray[Any]) -> None:
    """The cases share one grey scale. The mean has its own, since averaging fades it."""
    height, width = x.shape[1:]
    # A tile is at most twice as long as it is wide, however narrow the image.
    tall, columns = np.clip(height / width, 0.5, 2), min(len(rows), 4)
    low, high = x[rows].min(), x[rows].max()
    for i, image in enumerate([*x[rows], np.tensordot(weights, x, 1)]):
        is_mean = i == len(rows)
        row, column = (0, columns) if is_mean else divmod(i, columns)
        left, top = 1.08 * column, (tall + 0.08) * row
        style: Any = {"cmap": "Blues"} if is_mean else {"cmap": "gray_r", "vmin": low, "vmax": high}
        extent = left, left + 1, top + tall, top
        drawn = ax.imshow(image, extent=extent, interpolation="nearest", **style)
        ax.plot(left + np.array([0, 1, 1, 0, 0]), top + tall * np.array([0, 0, 1, 1, 0]), "0.6")
    bar = ax.inset_axes((1.08 * (columns + 1), 0, 0.06, tall), transform=ax.transData)
    ax.figure.colorbar(drawn, bar)
    depth = (tall + 0.08) * -(-len(rows) // columns)
    ax.set(xlim=(-0.02, 1.08 * (columns + 1) + 0.06), ylim=(depth - 0.06, -0.02), yticks=[])
    ax.set_xticks([0.54 * columns - 0.04, 1.08 * columns + 0.5], ["typical cases", "mean"])
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)


def samples(
    found: Any,
    ax: Axes | None = None,
    *,
    count: int = 4,
    kind: Kind | None = None,
    part: Part | None = None,
) -> Axes:
    """Typical draws from ``tilted_samples``, and the weighted mean of them all.

    Args:
        found: A ``TiltedSamples``. To show one part of each draw, or a transform of it, pass
            ``found._replace(samples=...)``.
        ax: Where to draw; new axes by default.
        count: The most cases to show. They are chosen in proportion to their weights.
        kind: By default a draw of one axis is a ``"series"``, and one of two an ``"image"``. Axes
            of length 1 do not count. As a series, a draw of more axes is flattened.
        part: ``"abs"``, ``"real"`` or ``"imag"``. Complex data show their magnitude by default.
    """
    if not hasattr(found, "log_weights"):
        raise ValueError(f"pass the result of tilted_samples; got a {type(found).__name__}")
    if not hasattr(found.samples, "shape"):
        raise ValueError("each draw has several arrays: pick one, by found._replace(samples=...)")
    if not isinstance(count, int | np.integer) or not 1 <= count <= _MOST:
        raise ValueError(f"count must be a whole number from 1 to {_MOST}; got {count!r}")
    x, log_weights = np.asarray(found.samples), np.asarray(found.log_weights, float)
    if x.shape[:1] != log_weights.shape:
        raise ValueError(f"there are {len(log_weights)} weights, but samples of shape {x.shape}")
    shape = tuple(side for side in x.shape[1:] if side > 1)
    kind = kind or ("series" if len(shape) < 2 else "image")
    checks.one_of("kind", kind, ("image", "series"))
    if not shape or (kind == "image" and len(shape) != 2):
        raise ValueError(
            f"a series needs one axis and an image two; got draws of shape {x.shape[1:]}"
        )
    if part := part or ("abs" if np.iscomplexobj(x) else None):
        checks.one_of("part", part, _PARTS)
        x = _PARTS[part](x)
    ax = axes(ax)
    if not len(x):
        say_empty(ax, f"no samples: {found.estimate}")
        return ax
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    x = x.astype(float).reshape(len(x), *(shape if kind == "image" else (-1,)))
    (_images if kind == "image" else _series)(ax, x, weights, _typical(weights, count))
    ax.set_title(f"probability {found.estimate}")
    ax.set_ylabel(_PART_NAMES[part] if part else "value" if kind == "series" else "")
    return ax
