"""A helper means the same on NumPy and on JAX, and changes none of its arguments."""

import jax
import numpy as np
import pytest

from jaxlasso.backend import indexing, reductions
from jaxlasso.backend.types import PerAlphaAndSlot, PerSlot, assert_shapes, pytree

VALUES, PADDED_INDEX = np.array([3.0, -5, 1, 4]), np.array([2, 4, 0], "int32")


@pytest.mark.parametrize(
    ("helper", "expected"),
    [
        (indexing.take, [1, 0, 3]),
        (lambda x, index: indexing.put(x, index, x[:3] * 10), [10, -5, 30, 4]),
        (lambda x, index: indexing.spread_out(x[:3], index, 4), [1, 0, 3, 0]),
        (lambda x, index: indexing.with_row(x, index[0], x[0]), [3, -5, 3, 4]),
        (lambda x, index: indexing.put(x, indexing.first_indices(index, 1), 0), [3, -5, 0, 4]),
        (lambda x, index: indexing.padded(x, (5,), 7), [3, -5, 1, 4, 7]),
        (lambda x, index: reductions.largest(x, 2), [3, 0]),
        (lambda x, index: reductions.least(abs(x)), [1, 2]),
        (lambda x, index: reductions.reduced((x[:3],), (x[:3],)), [3, -1]),
        (
            lambda x, index: (
                reductions.peak(x),
                reductions.maximum(-x[2:]),
                reductions.count(index),
            ),
            [5, -1, 2],
        ),
    ],
)
def test_both_backends(helper, expected):
    values = VALUES.copy()
    np.testing.assert_array_equal(helper(values, PADDED_INDEX), expected)
    np.testing.assert_array_equal(values, VALUES)
    np.testing.assert_array_equal(jax.jit(helper)(values, PADDED_INDEX), expected)


@pytree
class Pair:
    sign: PerSlot
    coef: PerAlphaAndSlot


def test_annotated_shapes_are_asserted():
    ones = jax.numpy.ones
    assert_shapes(Pair(ones(3), ones((2, 3))), Pair(ones(3), ones((2, 3))))
    with pytest.raises(AssertionError, match=r"Pair\.coef"):
        assert_shapes(Pair(ones(3), ones((2, 4))))
