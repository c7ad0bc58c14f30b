import jax
import numpy as np
import pytest

import ldpjax as ldp

N = 100
TRANSITION, SCORES = np.array([[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]]), [0, 2, 5]


def law_of_sum(transition, scores):
    """By the forward recursion over the state and the sum so far."""
    joint = np.zeros((len(scores), N * max(scores) + 1))
    joint[:, 0] = np.linalg.matrix_power(transition, 1000)[0]
    for _ in range(N):
        joint = np.stack(
            [np.roll(*pair) for pair in zip(transition.T @ joint, scores, strict=True)]
        )
    return joint.sum(0)


def test_tails_are_within_three_percent_of_exact():
    sums = np.array([100, 170, 250, 333, 450, 500])
    sticky = np.array([[0.95, 0.03, 0.02], [0.05, 0.9, 0.05], [0.02, 0.08, 0.9]])
    for transition in (TRANSITION, sticky):
        exact = np.log(np.cumsum(law_of_sum(transition, SCORES)[::-1])[::-1][sums])
        # Between lattice values, in other units.
        lmgf = ldp.markov_lmgf(transition, 7 + 0.1 * np.array(SCORES))
        found = ldp.log_tail(lmgf, 7 + 0.1 * (sums - 0.5) / N, N)
        assert found == pytest.approx(exact, abs=0.03)


def test_the_limit_and_its_gradient_follow_the_largest_eigenvalue():
    def exact(t, scores):
        return np.log(np.linalg.eigvals(TRANSITION * np.exp(t * scores)).real.max())

    scores, tilts, steps = np.array(SCORES, float), np.array([-1.0, 0.3]), 1e-5 * np.eye(3)

    def limit(scores, t):
        lmgf = ldp.markov_lmgf(TRANSITION, scores)
        return lmgf(t), lmgf.span

    both = jax.jit(jax.vmap(jax.value_and_grad(limit, has_aux=True), (None, 0)))
    (values, spans), gradients = both(scores, tilts)
    assert spans.tolist() == [1, 1]
    for t, value, gradient in zip(tilts, values, gradients, strict=True):
        slopes = [(exact(t, scores + h) - exact(t, scores - h)) / 2e-5 for h in steps]
        assert value == pytest.approx(exact(t, scores), abs=1e-5)
        assert gradient == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize(
    ("transition", "scores", "message"),
    [
        ([[0.5, 0.6], [0.5, 0.4]], [0, 1], "sum to 1"),
        ([[1, 0], [0.5, 0.5]], [0, 1], "lead to every other"),
        (TRANSITION, [0, 1], "shape"),
        (TRANSITION, [0, 1, np.nan], "finite"),
    ],
)
def test_bad_input(transition, scores, message):
    with pytest.raises(ValueError, match=message):
        ldp.markov_lmgf(transition, scores)
