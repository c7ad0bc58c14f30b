"""Fitting a detector to data from the two hypotheses.

Every batch holds as many rows of H0 as of H1, so a cross-entropy logit estimates the LLR however
unbalanced the data are. Steps run in compiled rounds; between rounds the host only reads two
losses, to draw the progress bar and to stop.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from flax import nnx
from jax.tree_util import Partial
from rich.console import Console
from rich.progress import track

from ldpjax import checks
from ldpjax.detectors import conditioning, loop, objectives, rare, trainable
from ldpjax.detectors.data import FOLDS, Examples, draw
from ldpjax.detectors.networks import Mixture, named_classes
from ldpjax.detectors.rows import is_model, power_of_two
from ldpjax.detectors.scoring import scores
from ldpjax.detectors.tails import can_tilt
from ldpjax.devices import full_precision, uncommitted
from ldpjax.fingerprint import structure_fingerprint
from ldpjax.models.distributions import pure_model
from ldpjax.models.functions import pure
from ldpjax.tracing import is_key

Objective = str | Callable[..., jax.Array]
MAX_RUNS = 1024
_MOST_BATCH_VALUES = 2**22
"""The largest batch of one class that is chosen so as to see α."""
_COSTLY_ROW = 128
"""With more values in a row, as in an image, one sample of a tail takes a CPU seconds."""
_LEAST_STRATA = 64
"""With fewer, under 10 lie in the window around the threshold."""

_NAMED = {
    "cross_entropy": Partial(objectives.cross_entropy),
    "chernoff": objectives.chernoff,
    "stein": objectives.stein,
}
_FOR_MIXTURES = {
    "cross_entropy": Partial(objectives.pairwise),
    "multiclass": Partial(objectives.multiclass),
}


class Fit(NamedTuple):
    """A trained detector.

    Attributes:
        detector: Of the same type as the one given, with dropout and batch statistics frozen.
        history: ``loss`` and ``validation_loss`` along ``step``. Its attribute ``kept_step`` says
            which weights were kept.
    """

    detector: Any
    history: xr.Dataset


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """The options of :func:`train`, which describes them."""

    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.02
    optimizer: optax.GradientTransformation | None = None
    weight_decay: float | None = None
    validation: float = 0.15
    patience: int = 5
    progress: bool | None = None
    rounds: int | None = None
    weights0: Any = None
    weights1: Any = None

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("batch_size", 2), ("patience", 1), ("rounds", 1)):
            if getattr(self, name) is not None:
                _check_count(name, getattr(self, name), least, checks.MAX_N)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive; got {self.learning_rate}")
        if not 0 <= (self.weight_decay or 0) < math.inf:
            raise ValueError(f"weight_decay must be 0 or more; got {self.weight_decay}")
        if not 0 <= self.validation < 1:
            raise ValueError(f"validation is a share, from 0 to below 1; got {self.validation}")


def _check_count(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}")


def _loss(detector: Any, objective: Objective) -> Any:
    named = _FOR_MIXTURES if isinstance(detector, Mixture) else _NAMED
    if isinstance(objective, str) or named is _FOR_MIXTURES:
        checks.one_of("objective", objective, named)
        return named[str(objective)]
    return objective if isinstance(objective, objectives.RateObjective) else pure(objective)


def _classes(
    detector: Any, x0: Any, x1: Any, options: TrainingOptions
) -> list[tuple[str, Any, Any]]:
    """The name, the rows or model, and the row weights of each class."""
    sources = named_classes(detector, x0, x1)
    weights: list[Any] = []
    for k, given in enumerate((options.weights0, options.weights1)):
        names = [name for name in sources if name.startswith(f"x{k}")]
        listed = isinstance(given, list | tuple) and len(given) == len(names)
        if given is not None and len(names) > 1 and not listed:
            raise ValueError(f"weights{k} must be a list of {len(names)}, one for each component")
        weights += given if listed else [given] * len(names)
    return [(*named, own) for named, own in zip(sources.items(), weights, strict=True)]


def _sized_to_see_alpha(
    loss: objectives.LogMiss, null: Examples, size: float, options: TrainingOptions
) -> TrainingOptions:
    """Enlarge H0's batches and held-out rows until each can show α, or refuse."""
    needed = loss.rows / null.effective_share
    # The held-out loss leaves out one fold at a time.
    held = needed * FOLDS / (FOLDS - 1)
    if held > size * (options.validation or 1.0):
        total = held / (options.validation or 1.0)
        raise loss.refusal(f"it takes {total:,.0f}, so that {held:,.0f} are held out; got {size:,}")
    if loss.rows > (options.batch_size or _MOST_BATCH_VALUES / math.prod(null.shape)):
        raise loss.refusal(f"each step needs a batch_size of {loss.rows:,.0f} or more")
    null.least_held_out = 4 * math.ceil(held)
    if options.batch_size:
        return options
    roomy = min(4 * loss.rows, _MOST_BATCH_VALUES / math.prod(null.shape))
    size = max(_batch_size(null, is_rate=True), power_of_two(math.ceil(roomy)))
    return dataclasses.replace(options, batch_size=size)


def _needs_sampler(loss: Any, classes: list[Examples], options: TrainingOptions) -> bool:
    """Whether a batch of plain draws is too small to see α, and models can stand in for it."""
    if not isinstance(loss, objectives.LogMiss) or any(c.model is None for c in classes):
        return False
    size = options.batch_size or _batch_size(classes[0], is_rate=True)
    return 4 * loss.rows > size and can_tilt(classes[0].model)


def _sized_for_sampler(
    loss: objectives.LogMiss, null: Examples, options: TrainingOptions
) -> TrainingOptions:
    """A batch holds one draw of n rows from each stratum."""
    if options.batch_size and options.batch_size < _LEAST_STRATA * loss.n:
        raise loss.refusal(f"each step needs a batch_size of {_LEAST_STRATA * loss.n:,} or more")
    costly = math.prod(null.shape) > _COSTLY_ROW
    return dataclasses.replace(
        options,
        batch_size=options.batch_size or loss.n * (256 if costly else 512),
        steps=options.steps or (400 if costly else 2000),
        rounds=options.rounds or (6 if costly else loop.ROUNDS),
    )


def _batch_size(examples: Examples, is_rate: bool) -> int:
    """A rate depends on rare scores, so it needs large batches."""
    large_rows = math.prod(examples.shape) > 512
    return (256 if large_rows else 4096) if is_rate else 32 if large_rows else 128


def _plan(
    forward: Any, loss: Any, classes: list[Examples], rows: float, options: TrainingOptions
) -> Any:
    """Fill in the defaults."""
    is_rate = isinstance(loss, objectives.RateObjective)
    size = options.batch_size or _batch_size(classes[0], is_rate)
    steps = 400 if is_rate else 2000 if math.isinf(rows) else np.clip(12 * rows / size, 1000, 20000)
    decay = 1.0 if is_rate or isinstance(loss, Partial) else 0.0
    return loop.TrainingPlan(
        forward,
        loss,
        [examples.pool for examples in classes],
        steps=int(options.steps or steps),
        learning_rate=None if options.optimizer else float(options.learning_rate),
        weight_decay=float(decay if options.weight_decay is None else options.weight_decay),
        patience=int(options.patience),
        optimizer=options.optimizer or loop.ADAM,
        batch_size=int(size),
        warm_start=is_rate,
        reads=structure_fingerprint([forward, loss, jax.tree.map(Partial, options.optimizer)]),
    )


def _stops(plan: loop.TrainingPlan, options: TrainingOptions) -> Iterable[int]:
    """The step that ends each round, from 0."""
    rounds, progress = options.rounds or loop.ROUNDS, options.progress
    stops = np.unique(np.linspace(0, plan.steps, min(rounds, plan.steps) + 1).astype(np.int32))
    console = Console(stderr=True)
    shown = console.is_terminal if progress is None else progress
    return track(stops, "Training", console=console, transient=True) if shown else stops


def _history(steps: Any, loss: Any, held_out: Any, kept_step: int) -> xr.Dataset:
    columns = {"loss": ("step", np.array(loss)), "validation_loss": ("step", np.array(held_out))}
    return xr.Dataset(columns, {"step": np.array(steps)}, {"kept_step": int(kept_step)})


def _optimize(
    plan: loop.TrainingPlan, splits: Any, key: jax.Array, weights: Any, options: TrainingOptions
) -> tuple[Any, list[xr.Dataset]]:
    """Run the rounds. With an array of keys, everything else has a first axis of runs too."""
    begin, advance = (
        (loop.begin_many, loop.advance_many) if key.ndim else (loop.begin, loop.advance)
    )
    run = begin(plan, key, *weights)
    stops, reports, active, rounds = [], [], np.ones(key.size, bool), np.zeros(key.size, int)
    for stop in _stops(plan, options):
        run, report = advance(plan, splits, run, stop)
        stops.append(stop)
        reports.append(np.asarray(report, np.float64).reshape(-1, 2))
        loop.check_finite(reports[-1][active], stop)
        rounds += active
        active = np.asarray(run.bad_rounds).ravel() < plan.patience
        if not active.any():
            break
    histories = []
    for i, (count, kept_step) in enumerate(zip(rounds, np.ravel(run.kept_step), strict=True)):
        loss, held_out = np.array(reports)[:count, i].T
        rise, size = loss[1:].min() - held_out[0], abs(held_out[0])
        # Every round was worse than the start, on both sets of rows: nothing was learned.
        wasted = kept_step == 0 and min(rise, held_out[1:].min() - held_out[0]) > size / 10
        if rise > 1 + size or (wasted and not plan.warm_start):
            raise ValueError(
                f"training diverged: the loss rose from {held_out[0]:.3g} to {loss[-1]:.3g}. "
                "Lower the learning rate"
            )
        loss[0] = np.nan
        histories.append(_history(stops[:count], loss, held_out, kept_step))
    return run.kept, histories


def _optimize_with_restart(
    plan: loop.TrainingPlan, splits: Any, key: jax.Array, weights: Any, options: TrainingOptions
) -> tuple[Any, list[xr.Dataset]]:
    """A run that overfitted before its first check is redone, with the steps of that one round."""
    kept, histories = _optimize(plan, splits, key, weights, options)
    early = np.array([history.kept_step == 0 for history in histories])
    rounds = options.rounds or loop.ROUNDS
    if plan.warm_start or not early.any() or plan.steps < 2 * rounds:
        return kept, histories
    short = dataclasses.replace(plan, steps=plan.steps // rounds)
    redone, new_histories = _optimize(short, splits, key, weights, options)
    choose = jax.vmap(optax.tree.where) if key.ndim else optax.tree.where
    histories = [
        new if e else old for e, new, old in zip(early, new_histories, histories, strict=True)
    ]
    return choose(early.reshape(key.shape), redone, kept), histories


@full_precision()
def _fit(
    key: jax.Array,
    detectors: list[Any],
    classes: list[Examples],
    sizes: list[list[float]],
    objective: Objective,
    options: TrainingOptions,
) -> list[Fit]:
    """Train each detector on its own random rows: ``sizes[run][class]`` of them."""
    detectors = uncommitted(detectors)
    loss = _loss(detectors[0], objective)
    if len({examples.shape for examples in classes}) > 1:
        shapes = ", ".join(f"{examples.name} {examples.shape}" for examples in classes)
        raise ValueError(f"rows must have the same shape in every class; got {shapes}")
    if sampled := _needs_sampler(loss, classes, options):
        last = _sized_for_sampler(loss, classes[0], options)
        # Cross-entropy gives the start, as it does for every rate.
        loss, goal = _NAMED["cross_entropy"], loss
        options = dataclasses.replace(options, batch_size=None, rounds=None)
    elif isinstance(loss, objectives.LogMiss):
        options = _sized_to_see_alpha(loss, classes[0], min(own[0] for own in sizes), options)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    capacities = np.max(sizes, axis=0)
    runs: list[Any] = []
    for detector, counts in zip(detectors, sizes, strict=True):
        parts = zip(classes, counts, capacities, strict=True)
        splits, samples = zip(
            *(c.split(rng, size, most, options.validation) for c, size, most in parts), strict=True
        )
        if not runs:
            entry = conditioning.find_entry(detector, samples)
        forward, params, rest, rebuild = trainable.split(
            trainable.adapted(conditioning.scaled(detector, entry, samples), samples, counts)
        )
        runs.append((list(splits), (params, rest), rng.integers(2**32, size=2, dtype=np.uint32)))
    many = len(runs) > 1
    splits, weights, seeds = jax.tree.map(_stack, *runs) if many else runs[0]
    splits = jax.device_put(splits)
    keys = jax.random.wrap_key_data(jnp.asarray(seeds), impl="threefry2x32")
    stages = [(loss, options)]
    if isinstance(loss, objectives.RateObjective):
        stages.insert(0, (_NAMED["cross_entropy"], dataclasses.replace(options, batch_size=None)))
    for stage, own in stages:
        plan = _plan(forward, stage, classes, capacities.max(), own)
        weights, histories = _optimize_with_restart(plan, splits, keys, weights, own)
    weights = uncommitted(weights)  # So that the detectors take rows from any one device.
    each = [jax.tree.map(lambda w, i=i: w[i] if many else w, weights) for i in range(len(runs))]
    if sampled:
        plan = _plan(forward, goal, classes, math.inf, last)
        for i, own_key in enumerate(keys.reshape(-1)):
            stops = _stops(plan, last)
            each[i], rounds, step = rare.optimize(plan, classes, rebuild, own_key, each[i], stops)
            steps, losses, measured = zip(*rounds, strict=True)
            histories[i] = _history(steps, losses, measured, step)
    fits = [
        Fit(conditioning.unscaled(rebuild(*kept), entry), history)
        for kept, history in zip(each, histories, strict=True)
    ]
    if isinstance(loss, objectives.LogMiss):
        for fit, (own, _, _), counts in zip(fits, runs, sizes, strict=True):
            held = classes[0].held_out(counts[0], options.validation or 1.0)
            rows = own[0].validation
            loss.check(scores(fit.detector, rows), min(1.0, held / len(rows)))
    return fits


def _stack(*leaves: Any) -> Any:
    return jnp.stack(leaves) if is_key(leaves[0]) else np.stack(leaves)


def train(
    key: jax.Array,
    detector: Any,
    x0: Any,
    x1: Any,
    objective: Objective = "cross_entropy",
    **options: Any,
) -> Fit:
    """Train a copy of a detector.

    Args:
        key: Decides the split and the batches.
        detector: An NNX module that returns logits, or ``jax.tree_util.Partial(fn, params)``.
        x0: Rows from H0, of shape (m0, ...), or a model to draw fresh rows from at every step.
        x1: The same for H1. For a ``Mixture``, a list with one entry for each component.
        objective: "cross_entropy", "chernoff", "stein", one from ``detectors.objectives``, or any
            function ``(scores0, scores1) -> loss``. A ``Mixture`` takes "cross_entropy" or
            "multiclass". With a model of each class, ``objectives.log_miss`` samples the rare
            errors once a round, and so optimizes the true miss at any α.
        **options: ``steps`` and ``batch_size`` (rows of each class) follow the data by default.
            ``learning_rate`` (0.02) is Adam's, on a cosine schedule, unless an Optax ``optimizer``
            replaces both. ``weight_decay`` (1, or 0 for your own objective) is the precision of a
            normal prior on the weights. ``validation`` (0.15) is the share of rows held out. They
            are checked after each of ``rounds`` (20) equal parts of the run, and ``patience`` (5)
            bad checks in a row end it.
            ``progress`` draws a bar, by default on a terminal only. ``weights0`` and ``weights1``
            give each row of an array a weight, in any unit: rows are drawn in proportion to it,
            and the two classes stay balanced.

    Raises:
        ValueError: On bad input, or if training diverges.

    Example:
        >>> import jax, ldpjax as ldp
        >>> from flax import nnx
        >>> net = ldp.detectors.MLP(1, hidden=(), rngs=nnx.Rngs(0))
        >>> h0, h1 = ldp.models.Normal(0, 1), ldp.models.Normal(1, 1)
        >>> round(float(ldp.train(jax.random.key(0), net, h0, h1).detector(2.5)), 1)
        2.0
    """
    settings = TrainingOptions(**options)
    classes = [Examples(*own) for own in _classes(detector, x0, x1, settings)]
    return _fit(key, [detector], classes, [[c.count for c in classes]], objective, settings)[0]


def train_many(
    key: jax.Array,
    build: Callable[[nnx.Rngs], Any],
    x0: Any,
    x1: Any,
    objective: Objective = "cross_entropy",
    *,
    seeds: int = 1,
    sizes: Sequence[int] | None = None,
    **options: Any,
) -> list[Fit]:
    """Train many detectors at once under ``vmap``: every seed at every training size.

    Args:
        key: Decides the first weights, the training sets and the batches.
        build: ``build(rngs)`` makes a new detector.
        x0: As for :func:`train`.
        x1: As for :func:`train`.
        objective: As for :func:`train`.
        seeds: The number of runs at each size.
        sizes: Rows of each class, validation included. Each run takes a random subset of an array,
            or of ``seeds × max(sizes)`` draws of a model. By default each run has all the data.
        **options: As for :func:`train`.

    Returns:
        The fits, size by size: ``fits[i * seeds + j]`` is seed j at ``sizes[i]``.
    """
    settings = TrainingOptions(**options)
    if isinstance(build, nnx.Module):
        raise ValueError("build makes each detector: pass lambda rngs: MLP(1, rngs=rngs)")
    _check_count("seeds", seeds, 1, MAX_RUNS)
    for size in () if sizes is None else sizes:
        _check_count("each size", size, 2, checks.MAX_N // seeds)
    _check_count(
        "the number of runs", count := seeds * (1 if sizes is None else len(sizes)), 1, MAX_RUNS
    )
    rngs = nnx.Rngs(uncommitted(key))
    detectors = [build(nnx.Rngs(rngs())) for _ in range(count)]
    classes = []
    for name, source, weights in _classes(detectors[0], x0, x1, settings):
        if sizes is not None and is_model(source) and weights is None:
            source = draw(uncommitted(pure_model(source)), rngs(), seeds * int(max(sizes)))
        classes.append(Examples(name, source, weights))
    rows = [[size or c.count for c in classes] for size in ([0] if sizes is None else sizes)]
    return _fit(
        rngs(), detectors, classes, [r for r in rows for _ in range(seeds)], objective, settings
    )
