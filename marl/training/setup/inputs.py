"""What training jobs read from disk: scenarios, initial policies and the user's modules."""

from dataclasses import dataclass, field, replace
from typing import Self

from marl_traffic.algorithms.spec import EnvSpec
from marl_traffic.cluster.user_modules import install_modules, serialize_modules
from marl_traffic.config import PRETRAINED, Config
from marl_traffic.environments import AnyScenario, create_env, load_any_scenario
from marl_traffic.envs.plugins import add_import_directory
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.sumo.scenarios.archive import ScenarioArchive
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.policies.policy import Policy, get_pretrained_file


@dataclass
class JobInputs:
    """A cache that loads each input once, and that is sent to workers in place of the files."""

    scenarios: dict[tuple[str, float | None], AnyScenario] = field(default_factory=dict)
    """By name and episode length."""
    policies: dict[str, Policy] = field(default_factory=dict)
    specs: dict[tuple[str, str], EnvSpec] = field(default_factory=dict)
    """By scenario name and environment config."""
    import_directories: set[str] = field(default_factory=set)
    """The `sys.path` entries of the user's plug-ins."""
    archives: dict[tuple[str, float | None], ScenarioArchive] = field(default_factory=dict)
    """After `pack`: the files of the SUMO scenarios, by resolved name and episode length."""
    serialized_modules: bytes | None = None
    """After `pack`: the user's modules."""

    def __deepcopy__(self, _memo: object) -> Self:
        return self  # RLlib copies its config many times

    def load_scenario(self, name: str, seconds: float | None) -> AnyScenario:
        """Return the scenario `name` with episodes of `seconds`."""
        if (name, seconds) not in self.scenarios:
            scenario = load_any_scenario(name, seconds)
            self.scenarios[name, seconds] = self.scenarios[scenario.name, seconds] = scenario
        return self.scenarios[name, seconds]

    def load_policy(self, name: str) -> Policy:
        """Return the policy that `name` refers to."""
        if name not in self.policies:
            self.policies[name] = Policy.load(name)
        return self.policies[name]

    def load_initial_policy(self, config: Config) -> Policy | None:
        """Return the policy that `init` names. With `defaults`, `pretrained` is the policy of that release."""
        if config.init == PRETRAINED and config.defaults:
            return self.load_policy(str(get_pretrained_file(config.defaults)))
        return self.load_policy(config.init) if config.init else None

    def load_spec(self, scenario: AnyScenario, env_config: EnvConfig) -> EnvSpec:
        """Return the spec of an environment. The first call also tries out the user's observation and reward."""
        key = scenario.name, env_config.model_dump_json()
        if key not in self.specs:
            with create_env(scenario, env_config) as env:
                self.specs[key] = EnvSpec(**env.get_spec())
        return self.specs[key]

    def pack(self) -> Self:
        """Return a copy that holds the scenario files and the user's modules, for workers without this file system."""
        archives = {
            (name, seconds): ScenarioArchive.from_scenario(scenario)
            for (name, seconds), scenario in self.scenarios.items()
            if isinstance(scenario, Scenario) and name == scenario.name
        }
        serialized_modules = self.serialized_modules or serialize_modules(self.import_directories)
        return replace(self, archives=archives, serialized_modules=serialized_modules, import_directories=set())

    def unpack(self) -> Self:
        """Make the user's modules importable in this process, and return a copy whose scenario files it can read."""
        for directory in sorted(self.import_directories):
            add_import_directory(directory)
        if self.serialized_modules:
            install_modules(self.serialized_modules)
        extracted = {key: archive.extract() for key, archive in self.archives.items()}
        scenarios = {
            (name, seconds): extracted.get((scenario.name, seconds), scenario)
            for (name, seconds), scenario in self.scenarios.items()
        }
        return replace(self, scenarios=scenarios, archives={})
