"""Sampling the keys of a sweep that are not grids."""

import optuna
from optuna import distributions

from marl_traffic.config import Config
from marl_traffic.sweeps.record import SweepRecord
from marl_traffic.sweeps.spec import Domain, Settings

STARTUP_SAMPLES = 4  # random samples before TPE takes over; Optuna's default of 10 would be all of a typical sweep


class SettingsSampler:
    """Samples values at the grid point with index `point`. A sample depends only on its seed and on `record`."""

    def __init__(self, record: SweepRecord, point: int) -> None:
        self._record = record
        self._point = point
        self._domains = record.spec.sampled_domains
        algo = record.spec.get_settings(*record.spec.grid_points[point], {}).get("algo", "")
        integer_keys = {key for key, field in Config.get_setting_fields(algo).items() if field.annotation is int}
        self._search_space = {
            key: _create_distribution(domain, key in integer_keys) for key, domain in self._domains.items()
        }

    def sample_values(self, seed: int) -> Settings:
        """Return a value for each sampled key, by the sweep's `search`."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if self._record.spec.is_adaptive:
            sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_SAMPLES, seed=seed, constant_liar=True)
            study = optuna.create_study(sampler=sampler)
            study.add_trials(self._list_observations())
        else:
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        sample = study.ask(self._search_space).params
        return {
            key: domain.choice[sample[key]] if domain.choice else sample[key] for key, domain in self._domains.items()
        }

    def clip_values(self, values: Settings) -> Settings:
        """Return the sampled keys of `values`, each limited to its range."""
        clipped_values = {key: values[key] for key in self._domains}
        for key, distribution in self._search_space.items():
            if isinstance(distribution, distributions.IntDistribution | distributions.FloatDistribution):
                clipped_values[key] = min(max(values[key], distribution.low), distribution.high)
        return clipped_values

    def _list_observations(self) -> list[optuna.trial.FrozenTrial]:
        """A closed configuration without a score counts as the worst. TPE avoids the values of open ones."""
        configurations = self._record.list_configurations(self._point)
        observations = []
        for configuration, cost in zip(configurations, self._record.compute_costs(configurations), strict=True):
            parameters = {
                key: domain.choice.index(configuration.values[key]) if domain.choice else configuration.values[key]
                for key, domain in self._domains.items()
            }
            state = optuna.trial.TrialState.RUNNING if configuration.is_open else optuna.trial.TrialState.COMPLETE
            value = None if configuration.is_open else cost
            observations.append(
                optuna.trial.create_trial(state=state, params=parameters, distributions=self._search_space, value=value)
            )
        return observations


def _create_distribution(domain: Domain, is_integer: bool) -> distributions.BaseDistribution:
    if domain.choice:  # by index, because Optuna does not accept lists or mappings as values
        return distributions.CategoricalDistribution(range(len(domain.choice)))
    low, high = domain.extreme_values
    if domain.randint or is_integer:
        return distributions.IntDistribution(int(low), int(high), log=bool(domain.loguniform))
    return distributions.FloatDistribution(low, high, log=bool(domain.loguniform))
