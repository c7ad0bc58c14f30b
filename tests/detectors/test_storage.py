import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from jax.tree_util import Partial

import ldpjax as ldp
from ldpjax.detectors import CNN, MLP, Mixture

FIXTURE = Path(__file__).parent / "fixtures" / "linear-format-1.safetensors"


def numbers(detector):
    leaves = jax.tree.leaves(detector)
    return [jax.random.key_data(x) if x.dtype == jax.random.key(0).dtype else x for x in leaves]


def test_the_first_format_opens():
    # Its score is 2·(x₁ − 1)/4 − 3·x₂ + ½.
    assert ldp.load(FIXTURE)(np.array([5.0, 1.0])) == -0.5


@pytest.mark.parametrize(
    "build",
    [
        lambda r: MLP(1, activation="relu", rngs=r),
        lambda r: Mixture(1, 2, (), prior=(1, 3), null_components=2, rngs=r),
        lambda r: CNN((1, 1), rngs=r),
    ],
)
def test_built_in_networks_need_no_template(build, tmp_path):
    net = build(nnx.Rngs(1))
    ldp.save(net, tmp_path / "net")
    loaded = ldp.load(str(tmp_path / "net"))
    assert jax.tree.structure(loaded) == jax.tree.structure(net)
    jax.tree.map(np.testing.assert_array_equal, numbers(loaded), numbers(net))


def test_an_own_module_fills_a_copy(own, tmp_path):
    net, like, path = own(1), own(2), tmp_path / "net"
    ldp.save(net, path)
    loaded = ldp.load(path, like)
    jax.tree.map(np.testing.assert_array_equal, numbers(loaded), numbers(net))
    jax.tree.map(np.testing.assert_array_equal, numbers(like), numbers(own(2)))
    assert loaded.drop.deterministic
    with pytest.raises(ValueError, match="like="):
        ldp.load(path)
    with pytest.raises(ValueError, match="has shape"):
        ldp.load(path, own(width=10))
    with pytest.raises(ValueError, match="do not share"):
        ldp.load(FIXTURE, like)


def test_a_pytree_with_awkward_arrays(tmp_path):
    weights = np.arange(6.0, dtype=np.float32).reshape(2, 3).T, jnp.array(1.5, jnp.bfloat16), 0.1
    ldp.save(Partial(print, *weights), tmp_path / "net")
    like = Partial(print, np.zeros((3, 2), np.float32), jnp.zeros((), jnp.bfloat16), 0.0)
    jax.tree.map(np.testing.assert_array_equal, ldp.load(tmp_path / "net", like).args, weights)


def test_bad_files(tmp_path):
    whole, arrays = FIXTURE.read_bytes(), safetensors.numpy.load_file(FIXTURE)

    def headed(**header):
        return safetensors.numpy.save(arrays, {"ldpjax": json.dumps(header)})

    for content, message in [
        *((whole[:size], "truncated") for size in (0, 4, 100, len(whole) - 1)),
        (b"score,label\n0.5,1\n", "not a safetensors file"),
        (safetensors.numpy.save(arrays), "did not write it"),
        (headed(format=2), "has format 2"),
        (headed(format=1, architecture={"class": "Forest"}), "unknown architecture"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            ldp.load(tmp_path / "bad")
    with pytest.raises(ValueError, match="but like is"):
        ldp.load(FIXTURE, nnx.eval_shape(lambda: MLP(2, (), activation="relu", rngs=nnx.Rngs(0))))
    with pytest.raises(FileNotFoundError):
        ldp.load(tmp_path / "absent")


def test_a_refused_save_keeps_the_old_file(tmp_path):
    (path := tmp_path / "net").write_bytes(b"old")
    with pytest.raises(ValueError, match="no weights"):
        ldp.save(abs, path)
    assert path.read_bytes() == b"old"


def test_one_changed_bit_is_refused(tmp_path):
    ldp.save(ldp.load(FIXTURE), path := tmp_path / "net")
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        ldp.load(path)


def test_like_may_hold_shapes_alone(own, tmp_path):
    ldp.save(net := own(1), tmp_path / "net")
    loaded = ldp.load(tmp_path / "net", nnx.eval_shape(own))
    jax.tree.map(np.testing.assert_array_equal, numbers(loaded), numbers(net))
