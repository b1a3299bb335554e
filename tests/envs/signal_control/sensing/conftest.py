import numpy as np
import pytest
from scenarios import TWO_STAGES, format_program, write_crossroads

from marl_traffic import make_env


@pytest.fixture(scope="session")
def run_queue_scenario(tmp_path_factory):
    """A function that requests one stage per decision, and returns the features and the rewards, each [decision, ...].

    Six vehicles from the west go straight on. In stage 0 they queue at a red, 7.5 m apart.
    """
    routes = '<vType id="t" sigma="0" speedDev="0"/><flow id="f" type="t" from="WC" to="CE" end="18" number="6"/>'
    sumocfg = write_crossroads(tmp_path_factory.mktemp("queue"), routes, additional=format_program(TWO_STAGES))

    def run_scenario(stages=(0,) * 6, **settings):
        with make_env(sumocfg, timing="resco", **settings) as env:
            env.reset(1)
            observations, rewards, _, _ = zip(*(env.step(np.array([stage])) for stage in stages), strict=True)
        return np.array([observation.features[0] for observation in observations]), np.concatenate(rewards)

    return run_scenario
