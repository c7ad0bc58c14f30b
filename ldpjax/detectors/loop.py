"""The compiled part of training: a round of gradient steps, then one look at the held-out rows.

A round's candidate is the mean of its iterates, which has little of their noise. Held-out losses
are noisy too, and the lowest is often low by chance. So the latest candidate is kept unless it is
worse than the best by more than two standard errors, taken by a jackknife over the folds.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ldpjax.detectors.data import FOLDS, Split, batch
from ldpjax.devices import shard

ROUNDS = 20

ADAM = optax.flatten(optax.chain(optax.clip_by_global_norm(10.0), optax.adam(1.0, b2=0.99)))
"""The default optimizer, with unit steps: :class:`TrainingPlan` supplies the learning rate."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingPlan:
    """What every run shares. Only the static fields and the shapes cause a compilation.

    Attributes:
        forward: ``forward(params, rest, x, training) -> (scores, rest)``.
        objective: The loss, from each class's scores.
        pools: Each class's rows or model.
        steps: The number of steps in all.
        learning_rate: The peak of a cosine schedule that scales each update; None for no scaling.
        weight_decay: The precision of a normal prior on each weight matrix.
        patience: How many bad rounds in a row end a run.
        optimizer: The Optax transformation.
        batch_size: Rows of each class in a step.
        warm_start: Whether the starting weights are already good. The prior is then centred on
            them, and they stay unless a candidate beats them whichever fold is left out.
        reads: A hash of the variables that the network, objective and optimizer read. JAX knows
            their functions by identity alone.
    """

    forward: Any
    objective: Any
    pools: Any
    steps: Any
    learning_rate: Any
    weight_decay: Any
    patience: Any
    optimizer: Any = dataclasses.field(metadata={"static": True})
    batch_size: int = dataclasses.field(metadata={"static": True})
    warm_start: bool = dataclasses.field(metadata={"static": True})
    reads: str = dataclasses.field(default="", metadata={"static": True})


class TrainingState(NamedTuple):
    """One run's state. ``start`` and ``best`` are held-out losses, each without one fold."""

    key: jax.Array
    params: Any
    rest: Any
    optimizer: Any
    first_params: Any
    step: jax.Array
    start: jax.Array
    best: jax.Array
    kept: tuple[Any, Any]
    kept_step: jax.Array
    bad_rounds: jax.Array


@jax.jit
def begin(plan: TrainingPlan, key: jax.Array, params: Any, rest: Any) -> TrainingState:
    """The state before any step."""
    zero, unknown = jnp.zeros((), jnp.int32), jnp.full(FOLDS, jnp.inf, float)
    # A weakly typed number in the state would change type in the first round, and compile again.
    optimizer = jax.tree.map(
        lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x,
        jax.tree.map(jnp.asarray, plan.optimizer.init(params)),
    )
    return TrainingState(
        key, params, rest, optimizer, params, zero, unknown, unknown, (params, rest), zero, zero
    )


def _rows(plan: TrainingPlan, splits: list[Split], key: jax.Array, step: jax.Array) -> jax.Array:
    """One step's batch: as many rows of each class."""
    shape = len(splits), plan.batch_size
    bits = jax.random.bits(jax.random.fold_in(key, step), shape, jnp.uint32)
    return jnp.concatenate([batch(*own) for own in zip(plan.pools, splits, bits, strict=True)])


def _state_of(plan: TrainingPlan, splits: list[Split], run: TrainingState, candidate: Any) -> Any:
    """The state to go with a candidate. Running batch statistics belong to earlier weights."""
    if not hasattr(plan.forward, "measured"):
        return run.rest
    steps = jnp.arange(min(32, -(-4096 // plan.batch_size)))
    rest = plan.forward.measured(
        candidate, run.rest, lambda i: shard(_rows(plan, splits, run.key, i)), steps
    )
    return run.rest if rest is run.rest else optax.tree.where(run.step > 0, rest, run.rest)


def _descend(
    plan: TrainingPlan, splits: list[Split], run: TrainingState, stop: jax.Array
) -> tuple[TrainingState, Any, Any]:
    """Take the steps up to ``stop``. Also gives their mean weights and mean loss."""
    precision = plan.weight_decay * sum(1 / s.count for s in splits) / len(splits) ** 2

    def loss(params: Any, rest: Any, x: jax.Array) -> tuple[jax.Array, Any]:
        scores, rest = plan.forward(params, rest, shard(x), True)
        value = plan.objective(*jnp.split(scores, len(splits)))
        if jnp.shape(value):
            raise ValueError(f"the objective must give one number; got shape {jnp.shape(value)}")
        return value, rest

    def offset(weight: jax.Array, first: jax.Array) -> Any:
        """How far a weight is from the centre of its prior. Only matrices have one."""
        return 0.0 if weight.ndim < 2 else weight - first if plan.warm_start else weight

    def with_prior(gradient: jax.Array, weight: jax.Array, first: jax.Array) -> jax.Array:
        # In a complex weight, JAX's gradient is the conjugate of the direction of ascent.
        return gradient.conj() + (precision * offset(weight, first)).astype(gradient.dtype)

    def log_prior(params: Any) -> jax.Array:
        pairs = zip(jax.tree.leaves(params), jax.tree.leaves(run.first_params), strict=True)
        return -precision / 2 * sum(jnp.sum(abs(offset(*pair)) ** 2) for pair in pairs)

    def step(i: jax.Array, carry: Any) -> Any:
        params, rest, state, means = carry
        x = _rows(plan, splits, run.key, i)
        (value, new_rest), gradients = jax.value_and_grad(loss, has_aux=True)(params, rest, x)
        gradients = jax.tree.map(with_prior, gradients, params, run.first_params)
        # A line search, such as that of L-BFGS, evaluates this batch's loss at other weights.
        updates, state = optax.with_extra_args_support(plan.optimizer).update(
            gradients,
            state,
            params,
            value=value - log_prior(params),
            grad=gradients,
            value_fn=lambda other: loss(other, rest, x)[0] - log_prior(other),
        )
        if plan.learning_rate is not None:
            rate = plan.learning_rate * (1 + jnp.cos(jnp.pi * i / plan.steps)) / 2
            updates = optax.tree.scale(rate, updates)
        params = optax.apply_updates(params, updates)
        share = 1 / (i + 1 - run.step)
        means = jax.tree.map(
            lambda mean, new: (mean + share * (new - mean)).astype(mean.dtype),
            means,
            (params, value),
        )
        return params, new_rest, state, means

    carry = run.params, run.rest, run.optimizer, (run.params, jnp.zeros((), float))
    params, rest, state, means = jax.lax.fori_loop(run.step, stop, step, carry)
    return run._replace(params=params, rest=rest, optimizer=state, step=stop), means[0], means[1]


@jax.jit
def descend(
    plan: TrainingPlan, splits: list[Split], run: TrainingState, stop: jax.Array
) -> tuple[TrainingState, Any, Any]:
    """Train up to step ``stop``: the new state, the candidate's weights and state, and the loss.

    The loss is NaN if a weight is not finite.
    """
    moved, candidate, loss = _descend(plan, splits, run, stop)
    finite = jnp.stack([jnp.isfinite(w).all() for w in jax.tree.leaves(candidate)]).all()
    rest = _state_of(plan, splits, moved, candidate)
    return moved, (candidate, rest), jnp.where(finite, loss, jnp.nan)


def check_finite(losses: Any, step: int) -> None:
    """Refuse a run whose losses are not all finite."""
    if not np.isfinite(losses).all():
        raise ValueError(
            f"training diverged: the loss was not finite by step {step}. "
            "Lower the learning rate, or check the detector and the objective"
        )


def _held_out_losses(plan: TrainingPlan, splits: list[Split], params: Any, rest: Any) -> jax.Array:
    """The validation loss with each fold left out in turn: (FOLDS,)."""
    x = jnp.concatenate(
        [s.validation.reshape(FOLDS, -1, *s.validation.shape[1:]) for s in splits], 1
    )
    scores = jax.lax.map(lambda rows: plan.forward(params, rest, shard(rows), False)[0], x)

    def without(fold: jax.Array) -> jax.Array:
        others, classes, start = jnp.roll(scores, -fold, axis=0)[1:], [], 0
        for split in splits:
            stop = start + len(split.validation) // FOLDS
            classes.append(others[:, start:stop].reshape(-1, *scores.shape[2:]))
            start = stop
        return plan.objective(*classes)

    return jax.lax.map(without, jnp.arange(FOLDS)).astype(float)


def _clearly_above(losses: jax.Array, reference: jax.Array) -> jax.Array:
    gap = losses - reference
    return gap.mean() > 2 * jnp.sqrt((FOLDS - 1) * gap.var())


@jax.jit
def advance(
    plan: TrainingPlan, splits: list[Split], run: TrainingState, stop: jax.Array
) -> tuple[TrainingState, jax.Array]:
    """Train up to step ``stop``, and judge the result.

    Returns:
        The new state, and the round's training and validation losses. The first is NaN if a weight
        is not finite. A run that has ended stays as it is.
    """
    active = run.bad_rounds < plan.patience
    moved, (candidate, rest), loss = descend(plan, splits, run, stop)
    losses = _held_out_losses(plan, splits, candidate, rest)
    start = jnp.where(stop == 0, losses, run.start)
    worse = _clearly_above(losses, run.best)
    keep = ~worse & (jnp.all(losses < start) | (not plan.warm_start))
    kept, kept_step = optax.tree.where(keep, ((candidate, rest), stop), (run.kept, run.kept_step))
    moved = moved._replace(
        start=start,
        best=jnp.where(losses.mean() < run.best.mean(), losses, run.best),
        kept=kept,
        kept_step=kept_step,
        bad_rounds=jnp.where(worse, run.bad_rounds + 1, 0),
    )
    return optax.tree.where(active, moved, run), jnp.stack([loss, losses.mean()])


begin_many = jax.jit(jax.vmap(begin, (None, 0, 0, 0)))
advance_many = jax.jit(jax.vmap(advance, (None, 0, 0, None)))
