"""Every task of the survey, after two that do not use ldpjax, for reference."""

from __future__ import annotations

from functools import partial
from typing import Any

from experiments.benchmarks.survey import analyses, commands, detectors, rules, sampler, theory
from experiments.benchmarks.survey.inputs import Task, Timed, laplace_rows


def _gradient_step(rows: int) -> Timed:
    """Adam on a plain Flax network of two hidden layers. Imports are left out of its time."""
    import jax
    import optax
    from flax import nnx

    rngs, (x, _) = nnx.Rngs(0), laplace_rows(2 * rows)
    layers = [nnx.Linear(a, b, rngs=rngs) for a, b in ((4, 10), (10, 10), (10, 1))]
    net = nnx.Sequential(layers[0], nnx.tanh, layers[1], nnx.tanh, layers[2])
    (graph, params), adam = nnx.split(net), optax.adam(1e-2)

    def loss(params: Any) -> Any:
        return optax.sigmoid_binary_cross_entropy(nnx.merge(graph, params)(x), x[:, :1] > 0).mean()

    @jax.jit
    def step(params: Any, state: Any) -> Any:
        updates, state = adam.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    return partial(step, params, adam.init(params)), None


def _start_jax() -> Any:
    import jax

    return jax.numpy.zeros(3)


TASKS: dict[str, Task] = {
    "reference: a gradient step": Task(_gradient_step, (256,), "rows"),
    "reference: starting JAX": Task(lambda _: (_start_jax, None), (1,), "run"),
    **analyses.TASKS,
    **rules.TASKS,
    **theory.TASKS,
    **detectors.TASKS,
    **sampler.TASKS,
    **commands.TASKS,
}
