"""Train the CNN, then predict and count its errors. Stored thresholds apply to the logit, n·T."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr

import ldpjax as ldp
from experiments import images
from experiments.study import Tables, columns
from ldpjax.models import IID, Model

SCENARIOS = {"matched": (images.P0, images.P1), "mismatched": (0.12, 0.36)}
MISS_ALPHAS = [1e-2, 1e-4]
FRAMES_ALPHA = 1e-2
DEPTH = 1e-12
"""Each miss curve is followed until it falls below this."""


@dataclasses.dataclass(frozen=True)
class Settings:
    steps: int = 2000
    side: int = images.SIDE
    sizes: tuple[int, ...] = (*range(20, 260, 20), 280, 320, 360, 400, 500, 600, 700, 800, 1000)
    alphas: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
    rel_error: float = 0.15
    images0: int = 65_536
    images1: int = 16_384
    trials0: int = 300_000
    trials1: int = 40_000
    frame_pixels: tuple[int, ...] = (20, 40, 60)
    frame_trials: int = 10_000
    counted_frames: int = 8


FULL = Settings()
QUICK = Settings(
    steps=400,
    side=48,
    sizes=(*range(20, 160, 10), 170, 200, 300, 450, 600, 800),
    alphas=(1e-1, 1e-2, 1e-3, 1e-4),
    rel_error=0.25,
    images0=16_384,
    images1=4096,
    trials0=30_000,
    trials1=6000,
    frame_trials=2000,
    counted_frames=6,
)


@dataclasses.dataclass
class Scenario:
    """The CNN in one kind of clutter."""

    keys: Iterator[jax.Array]
    net: ldp.detectors.CNN
    settings: Settings
    p0: float
    p1: float

    def __post_init__(self) -> None:
        size = self.settings
        self.h0 = ldp.models.clutter(size.side, self.p0)
        self.logits0 = images.logits(next(self.keys), self.net, self.h0, size.images0)
        self.logits1 = {
            n: images.logits(next(self.keys), self.net, self.h1(n), size.images1)
            for n in size.sizes
        }

    def h1(self, n: int) -> Model:
        return ldp.models.scene(ldp.models.disc(self.settings.side, n), self.p0, self.p1)

    def sampled(self) -> ldp.Analysis:
        """A new analysis by tilted sampling, independent of the earlier ones."""
        net, error = self.net, self.settings.rel_error
        return ldp.analyze_model(
            next(self.keys), lambda x, n: net(x) / n, lambda n: self.h0, self.h1, rel_error=error
        )

    def direct(self, n: int) -> ldp.Analysis:
        """The paper's direct estimate, from the characterization set alone."""
        return ldp.analyze_statistics({n: self.logits0 / n}, {n: self.logits1[n] / n})

    def logits(self) -> xr.Dataset:
        return xr.Dataset(
            {
                "h0": ("image0", self.logits0),
                "h1": (("n", "image1"), np.stack(list(self.logits1.values()))),
            },
            {"n": list(self.logits1), "p0": self.p0, "p1": self.p1},
        )

    def false_alarms(self) -> xr.Dataset:
        """Both rules' thresholds, and the real α at each, from samples that did not set them."""
        size, dims = self.settings, ("rule", "alpha")
        n = size.sizes[-1]
        gaussian = n * self.direct(n).threshold(n, size.alphas, method="gaussian")
        at = np.stack([gaussian, self.sampled().threshold(1, size.alphas)])
        count = ldp.monte_carlo_tail(next(self.keys), self.net, self.h0, at, trials=size.trials0)
        return xr.Dataset(
            {
                "threshold": (dims, at),
                **columns("predicted", self.sampled().false_alarm(1, at), dims),
                **columns("counted", count, dims),
            },
            {"rule": ["gaussian", "sampled"], "alpha": list(size.alphas), "trials": size.trials0},
        )

    def misses(self, thresholds: np.ndarray) -> xr.Dataset:
        """The miss probability by every method, for ever larger discs."""
        sampled, trials, rows = self.sampled(), self.settings.trials1, []
        for n in self.settings.sizes:
            predicted, direct = sampled.miss(n, thresholds / n), self.direct(n)
            row = columns("predicted", predicted, "alpha")
            for method in ("gaussian", "bahadur_rao_q"):
                row |= columns(method, direct.miss(n, thresholds / n, method), "alpha")
            if predicted.log_upper.max() > -math.log(trials):
                key, h1 = next(self.keys), self.h1(n)
                count = ldp.monte_carlo_tail(key, self.net, h1, thresholds, "lower", trials)
                row |= columns("counted", count, "alpha")
            row["limit"] = "alpha", ldp.known_position_log_miss(n, self.p0, self.p1, MISS_ALPHAS)
            rows.append(xr.Dataset(row, {"alpha": MISS_ALPHAS, "n": n, "trials": trials}))
            if predicted.log_upper.max() < math.log(DEPTH):
                break
        return images.stack(rows, "n")

    def frames(self, pixels: int) -> xr.Dataset:
        """Misses when the logits of several frames are averaged, predicted from single frames."""
        size = self.settings
        frames, most = np.arange(1, 400 // pixels + 1), size.counted_frames
        analysis = ldp.analyze(self.logits0, self.logits1[pixels], dependence="independent")
        at = analysis.threshold(frames, FRAMES_ALPHA)
        predicted = columns("predicted", analysis.miss(frames, at), "frames")
        count = ldp.monte_carlo_tail(
            next(self.keys),
            ldp.MeanOf(self.net),
            IID(self.h1(pixels), most),
            at[:most],
            "lower",
            size.frame_trials,
            n=frames[:most],
        )
        limit = ldp.known_position_log_miss(pixels * frames, self.p0, self.p1, FRAMES_ALPHA)
        labels = {"frames": frames, "pixels": pixels, "trials": size.frame_trials}
        counted = xr.Dataset(columns("counted", count, "frames"), {"frames": frames[:most]})
        table = xr.Dataset({**predicted, "limit": ("frames", limit)}, labels)
        return table.merge(counted, join="outer", fill_value={"counted_status": ""})


def examples(keys: Iterator[jax.Array]) -> xr.Dataset:
    """Training images, then test images, each with its target's mask."""
    key, blank = next(keys), np.zeros((images.SIDE,) * 2, bool)
    draw = jax.jit(lambda k: (images.TARGETS.masks(k, (32,)), images.TARGETS.sample(k, (32,))))
    masks, drawn = jax.device_get(draw(key))
    shown = np.argsort(masks.sum((1, 2)))[[31, 28, 24]]
    pictures: list[Any] = [("training: no target", blank, images.P0, images.P1)]
    pictures += [
        (f"{name}: disc, $n$ = {n}", ldp.models.disc(images.SIDE, n), *levels)
        for name, levels in SCENARIOS.items()
        for n in (60, 300)
    ]
    rows = [(t, mask, ldp.models.scene(mask, *p).sample(next(keys))) for t, mask, *p in pictures]
    rows[1:1] = [(f"training: $n$ = {masks[i].sum()}", masks[i], drawn[i]) for i in shown]
    titles, masks, drawn = zip(*rows, strict=True)
    dims = "example", "row", "column"
    return xr.Dataset(
        {"mask": (dims, np.array(masks, np.int8)), "image": (dims, np.array(drawn, np.int8))},
        {"title": ("example", list(titles))},
    )


def run(seed: int, settings: Settings) -> Tables:
    net, keys = images.trained_cnn(seed, settings.steps), images.key_stream(seed)
    tables, parts = {"examples": examples(keys)}, []
    for name, levels in SCENARIOS.items():
        scenario = Scenario(keys, net, settings, *levels)
        alarms = scenario.false_alarms()
        misses = scenario.misses(alarms.threshold.sel(rule="sampled", alpha=MISS_ALPHAS).values)
        parts.append([t.assign_coords(scenario=name) for t in (scenario.logits(), alarms, misses)])
        if name == "matched":
            frames = [scenario.frames(pixels) for pixels in settings.frame_pixels]
            tables["frames"] = images.stack(frames, "pixels")
    for name, pair in zip(("logits", "alarms", "misses"), zip(*parts, strict=True), strict=True):
        tables[name] = images.stack(pair, "scenario")
    return tables
