"""Confidence intervals and explained variance."""

import numpy as np
import pytest
from pandas import Series

from marl_traffic.reports.statistics import compute_explained_variance, estimate_mean


@pytest.mark.parametrize(("training_seed_count", "test_seed_count"), [(3, 3), (3, 10), (1, 5), (10, 10)])
def test_intervals_cover_the_true_mean_with_few_seeds(training_seed_count, test_seed_count):
    generator = np.random.default_rng(0)

    def sample_values():
        # With one training seed, the interval is about that policy alone.
        training_effects = generator.normal(size=(training_seed_count, 1)) * (training_seed_count > 1)
        test_effects = generator.normal(size=test_seed_count)
        return training_effects + test_effects + generator.normal(size=(training_seed_count, test_seed_count))

    estimates = [estimate_mean(sample_values()) for _ in range(200)]
    assert np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) >= 0.91


def test_explained_variance_separates_relevant_from_irrelevant_settings():
    values = Series(np.arange(8.0))
    outcomes = (values - 3.5) ** 2
    assert compute_explained_variance(values, outcomes) == pytest.approx(1)
    assert compute_explained_variance(Series(list("aaaabbbb")), outcomes) == 0
