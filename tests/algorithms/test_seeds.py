"""Episode seeds."""

from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.seeds import MAX_TEST_SEEDS, get_test_seeds, get_training_seed, get_validation_seeds


@given(run_seed=st.integers(0, 2**31 - 1), episode=st.integers(0, 10**6))
def test_test_validation_and_training_seeds_are_disjoint(run_seed, episode):
    validation_seeds = get_validation_seeds(1000)
    assert max(get_test_seeds(MAX_TEST_SEEDS)) < min(validation_seeds)
    assert max(validation_seeds) < get_training_seed(run_seed, episode) < 2**31
