import pytest
from flax import nnx

import ldpjax as ldp


class Own(nnx.Module):
    """A user's module, with every kind of state."""

    def __init__(self, seed=0, width=4):
        rngs = nnx.Rngs(seed)
        self.standardize = ldp.detectors.Standardize(1)
        self.first = nnx.Linear(1, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(self.norm(self.first(self.standardize(x)))))


@pytest.fixture
def own():
    return Own
