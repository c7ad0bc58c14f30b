"""The circular complex normal law: receiver noise, and the speckle of radar and sonar clutter.

With w of independent elements whose real and imaginary parts each have variance ½, a draw is
x = loc + L w, where the covariance E[(x − loc)(x − loc)ᴴ] is L Lᴴ.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax.models.distributions import Shape, Simulator, as_shape, parameter
from ldpjax.theory.lmgf import is_traced


def _complex(name: str, value: Any) -> Any:
    if is_traced(value):
        return jnp.asarray(value) + 0j
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers; got {value!r}")
    return array.astype(complex)


def _root(covariance: Any) -> tuple[Any, bool]:
    """L, and whether it is a Cholesky factor. A singular matrix has none, and no density."""
    matrix = _complex("covariance", covariance)
    if is_traced(matrix):
        return jnp.linalg.cholesky(matrix), True
    eps = np.finfo(np.result_type(np.asarray(covariance).dtype, np.float32)).eps
    values, vectors = np.linalg.eigh(matrix)
    rounding = 4 * len(matrix) * eps * np.abs(values).max()
    if np.abs(matrix - matrix.conj().T).max() > rounding or values[0] < -rounding:
        raise ValueError("a square covariance must be Hermitian, with no negative eigenvalue")
    try:
        return np.linalg.cholesky(matrix), True
    except np.linalg.LinAlgError:
        return vectors * np.sqrt(np.maximum(values, 0)), False


class ComplexNormal(Simulator):
    """Circular complex normal data. Calling it maps real standard normal noise to a draw.

    Args:
        loc: The mean.
        covariance: A square matrix, which applies along the last axis and leaves the other axes
            independent. An array of any other shape is the power E|x − loc|² of each element. A
            traced matrix that is not positive definite gives NaN.
        shape: The shape of one draw, which broadcasts with the others.

    Example:
        >>> import jax, numpy as np, ldpjax as ldp
        >>> clutter = ldp.models.ComplexNormal(0, [[1, 0.9j], [-0.9j, 1]])
        >>> x = np.asarray(clutter.sample(jax.random.key(0), (10_000,)))
        >>> round(float(np.mean(x[:, 0] * x[:, 1].conj()).imag), 1)
        0.9
    """

    static = ("noise_shape", "correlated", "regular")

    def __init__(
        self, loc: ArrayLike, covariance: ArrayLike, shape: int | Sequence[int] = ()
    ) -> None:
        self.loc = _complex("loc", loc)
        given: Any = (jnp if is_traced(covariance) else np).asarray(covariance)
        self.correlated = given.ndim == 2 and given.shape[0] == given.shape[1]
        if self.correlated:
            self.root, self.regular = _root(given)
        else:
            if given.dtype.kind == "c" and (is_traced(given) or not given.imag.any()):
                given = given.real
            power = parameter("covariance", given, "positive", lambda p: np.isfinite(p) & (p > 0))
            self.root, self.regular = power**0.5, True
        own = given.shape[1:] if self.correlated else given.shape
        whole = np.broadcast_shapes(as_shape("shape", shape), self.loc.shape, own)
        if self.correlated and whole[-1:] != own:
            raise ValueError(f"a covariance of shape {given.shape} does not fit draws of {whole}")
        self.noise_shape = (*whole, 2)

    @property
    def shape(self) -> Shape:
        return self.noise_shape[:-1]

    def __call__(self, noise: jax.Array) -> jax.Array:
        parts = jnp.reshape(noise, self.noise_shape) * math.sqrt(0.5)
        white = jax.lax.complex(parts[..., 0], parts[..., 1])
        if not self.correlated:
            return white * self.root + self.loc
        return jnp.einsum("ij,...j->...i", self.root, white, precision="highest") + self.loc

    @property
    def log_prob(self) -> Callable[[ArrayLike], jax.Array]:
        """The log density of each element, given those before it along a correlated axis.

        Their sum is the log density of the draw. A singular covariance has none.
        """
        if not self.regular:
            raise AttributeError("a ComplexNormal with a singular covariance has no log_prob")
        return self._log_prob

    def _log_prob(self, x: ArrayLike) -> jax.Array:
        offsets, root = jnp.asarray(x) - self.loc, jnp.asarray(self.root)
        if self.correlated:
            columns = offsets.reshape(-1, offsets.shape[-1]).T
            white = jax.scipy.linalg.solve_triangular(root, columns, lower=True)
            white, root = white.T.reshape(offsets.shape), jnp.diag(root).real
        else:
            white = offsets / root
        return -(white.real**2 + white.imag**2) - 2 * jnp.log(root) - math.log(math.pi)
