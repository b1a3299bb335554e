"""Sum trees against a linear search."""

import numpy as np
import pytest

from marl_traffic.algorithms.learning.sum_tree import SumTrees


@pytest.mark.parametrize("leaf_count", [1, 32, 33, 1025, 40_000])
def test_search_equals_linear_search_and_skips_zeros(leaf_count):
    generator, trees = np.random.default_rng(leaf_count), SumTrees(leaf_count, tree_count=3)
    values = np.zeros((leaf_count, 3))
    for _ in range(3):
        leaves, new_values = generator.integers(leaf_count, size=(50, 3)), generator.random((50, 3))
        values[leaves, np.arange(3)] = new_values
        trees.set_values(leaves, new_values)
    quantiles = generator.random((100, 3))
    cumulative = values.cumsum(axis=0)
    expected = [cumulative[:, tree].searchsorted(quantiles[:, tree] * cumulative[-1, tree]) for tree in range(3)]
    assert (expected == trees.find_leaves(quantiles).T).all()
    extreme_leaves = trees.find_leaves(np.array([[0.0] * 3, [1.0] * 3]))
    assert (values[extreme_leaves, np.arange(3)] > 0).all()
