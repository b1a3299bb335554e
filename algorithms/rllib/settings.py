"""RLlib's config keys: those that stand for a setting of this package, those that work as they are, and the rest."""

from collections.abc import Mapping
from typing import Any

from marl_traffic.algorithms.base import Algorithm
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import REFERENCE_STEP_S

ALIASES = {
    "lr": "lr",
    "gamma": "discount",
    "train_batch_size": "batch_size",
    "_train_batch_size_per_learner": "batch_size",
    "minibatch_size": "batch_size",
    "rollout_fragment_length": "fragment",
    "seed": "seed",
    "num_epochs": "epochs",
    "lambda_": "gae_lambda",
    "clip_param": "clip",
    "entropy_coeff": "entropy",
    "vf_loss_coeff": "value_weight",
    "tau": "target_rate",
    "n_step": "n_step",
    "double_q": "double_q",
    "dueling": "dueling",
    "epsilon": "epsilon",
}
"""The setting that each attribute of `AlgorithmConfig` stands for, in an off-policy algorithm."""
_TRAIN_BATCH_KEYS = ("train_batch_size", "_train_batch_size_per_learner")
# RLlib derives the first from `train_batch_size`. With the second it would reseed the user's global generators.
_UNRECORDED_KEYS = ("_train_batch_size_per_learner", "seed")

SUPPORTED_KEYS = {
    *("env", "env_config", "disable_env_checking"),
    *("num_env_runners", "num_cpus_per_env_runner", "custom_resources_per_env_runner"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "custom_resources_per_learner", "local_gpu_idx"),
    *("num_cpus_for_main_process", "custom_resources_for_main_process", "placement_strategy"),
    *("policies", "policy_mapping_fn", "policies_to_train"),
    *("evaluation_interval", "evaluation_duration", "evaluation_duration_unit", "evaluation_num_env_runners"),
    *("evaluation_config", "log_level", "log_sys_usage", "stats_cls_lookup"),
    *("callbacks_class", "callbacks_on_algorithm_init", "callbacks_on_checkpoint_loaded", "callbacks_on_train_result"),
    *("callbacks_on_environment_created", "callbacks_on_evaluate_start", "callbacks_on_evaluate_end"),
    *("callbacks_on_episode_created", "callbacks_on_episode_start", "callbacks_on_episode_step"),
    *("callbacks_on_episode_end", "callbacks_on_sample_end"),
}
"""The attributes of `AlgorithmConfig` that have RLlib's meaning. Any other must keep its default."""
UNSUPPORTED_CALLBACKS = (
    *("on_env_runners_recreated", "on_workers_recreated", "on_offline_eval_runners_recreated"),
    *("on_evaluate_offline_start", "on_evaluate_offline_end", "on_sub_environment_created"),
    *("on_postprocess_trajectory", "on_create_policy", "on_learn_on_batch"),
)
_REMEDIES = {
    ("model", "model_config", "rl_module_spec"): "Use the settings hidden, recurrent and encoder",
    ("learner_class", "learner_connector", "learner_config_dict"): "Use the settings loss and algo",
    ("env_to_module_connector", "module_to_env_connector", "observation_filter"): "Use the setting observation",
    ("replay_buffer_config",): "Use the settings replay_mb and priority",
    ("target_network_update_freq",): "Use tau",
    ("training_intensity",): "Use the setting updates_per_step",
    ("num_envs_per_env_runner",): "Raise num_env_runners",
    ("num_gpus", "num_gpus_per_env_runner"): "Use num_gpus_per_learner",
    ("custom_evaluation_function",): "Use the callbacks on_episode_end and on_evaluate_end",
    ("add_module", "remove_module"): "Set policies before the algorithm is built",
    ("set_weights",): "Use restore_from_path, or the setting init",
    ("restart_failed_env_runners",): "Remove it: a failed runner is always replaced",
}


def create_unsupported_error(key: str) -> ValueError:
    """Return the error for the RLlib attribute, argument or callback `key`."""
    name = key.removeprefix("callbacks_").lstrip("_")
    remedy = next((remedy for names, remedy in _REMEDIES.items() if name in names), "Remove it")
    return ValueError(f"{name} is not supported by marl-traffic's algorithms. {remedy}. See docs/rllib.md.")


def get_setting_name(key: str, algorithm: type[Algorithm[Any]]) -> str:
    """Return the setting of `algorithm` that the alias `key` stands for."""
    if key in algorithm.settings_class.model_fields:  # a custom algorithm may declare one of RLlib's names
        return key
    return "update_size" if key in _TRAIN_BATCH_KEYS and algorithm.is_on_policy else ALIASES[key]


def convert_to_settings(
    values: Mapping[str, Any], algorithm: type[Algorithm[Any]], step_s: float, learner_count: int
) -> dict[str, Any]:
    """Return the settings that the aliases in `values` stand for, in an environment with steps of `step_s` seconds.

    Raises:
        ValueError: A value cannot be converted, or two aliases give one setting different values.
    """
    settings: dict[str, Any] = {}
    for key, value in values.items():
        name, setting_value = get_setting_name(key, algorithm), value
        if isinstance(value, list | tuple):
            raise ValueError(
                f"{key}: schedules are not supported. Pass a number; the settings lr_end and epsilon_end set the decay."
            )
        if (key, name) == ("gamma", "discount"):
            if not (isinstance(value, int | float) and 0 <= value <= 1):
                raise ValueError(f"gamma must be a number between 0 and 1, not {value!r}.")
            setting_value = value ** (REFERENCE_STEP_S / step_s)
        if key == "_train_batch_size_per_learner" and isinstance(value, int):
            setting_value = value * max(learner_count, 1)
        if settings.setdefault(name, setting_value) != setting_value:
            keys = [other.lstrip("_") for other in values if get_setting_name(other, algorithm) == name]
            raise ValueError(f"{' and '.join(keys)} both set {name}, to different values. Pass only one of them.")
    return settings


def convert_to_aliases(
    settings: Mapping[str, Any], algorithm: type[Algorithm[Any]], config: CommonSettings, step_s: float
) -> dict[str, Any]:
    """Return the value of each alias for the complete `settings` of `config`, or None where `algorithm` has none."""
    values = {key: settings.get(get_setting_name(key, algorithm)) for key in ALIASES if key not in _UNRECORDED_KEYS}
    if get_setting_name("gamma", algorithm) == "discount":
        values["gamma"] = round(config.compute_step_discount(step_s), 12)  # undoes the rounding error of two powers
    return values
