"""The defaults of `EnvSpec`, and the conversion of observations."""

import numpy as np
import pytest
from games import IrregularGame

from marl_traffic.algorithms.spec import EnvSpec, convert_observation


def test_minimal_spec_is_flat_and_fully_connected():
    spec = EnvSpec(**IrregularGame().get_spec())
    assert not spec.has_entities
    assert (spec.stage_count, spec.state_size) == (1, 12)
    assert spec.neighbours.tolist() == [[1, 2], [2, 0], [0, 1]]
    assert spec.has_action.sum(axis=1).tolist() == [2, 3, 4]


def test_unknown_objective_direction_is_rejected():
    with pytest.raises(ValueError, match="objective_direction must be 'min' or 'max'"):
        EnvSpec(**IrregularGame().get_spec() | {"objective_direction": "maximise"})


def test_inactive_agent_gets_one_allowed_action():
    observation = IrregularGame().reset(0)._replace(active=np.array([True, False, True]))
    observation.mask[1] = False
    mask = convert_observation(observation).mask
    assert mask[1].tolist() == [True, False, False, False]
    assert (mask[[0, 2]] == observation.mask[[0, 2]]).all()
