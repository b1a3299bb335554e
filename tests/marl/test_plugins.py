"""Errors for learner components that cannot be imported."""

import pytest

from marl_traffic import InputError
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.plugins import ACTING_PLUGIN_KEYS, import_plugins


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "missing_module:Algorithm"}, "algo 'missing_module:Algorithm'"),
        ({"algo": "json:loads"}, "json:loads is not a subclass of marl_traffic.algorithms.base.Algorithm"),
        ({"algo": "marl_traffic.algorithms.base:OffPolicyAlgorithm"}, "does not implement compute_loss"),
        ({"encoder": "missing_module:Encoder"}, "encoder 'missing_module:Encoder'"),
        ({"loss": "missing_module:loss"}, "loss 'missing_module:loss'"),
        ({"algo": "qmix", "mixer": "qmix-plane"}, "Did you mean 'qmix-plain'"),
        ({"communication": "comnet"}, "Did you mean 'commnet'"),
    ],
)
def test_invalid_component_is_reported_with_its_key(settings, message):
    with pytest.raises(InputError, match=message):
        import_plugins(LearningConfig(**settings))


def test_acting_does_not_import_mixer_or_loss():
    config = LearningConfig(algo="qmix", mixer="missing_module:Mixer", loss="missing_module:loss")
    import_plugins(config, ACTING_PLUGIN_KEYS)
    with pytest.raises(InputError, match="missing_module"):
        import_plugins(config)
