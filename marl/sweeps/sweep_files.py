"""Reading a sweep file: its base config, relative paths and command-line overrides."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_traffic.config import Config, load_settings, validate_settings
from marl_traffic.config.config_files import find_config_file, replace_empty_values, resolve_relative_paths
from marl_traffic.config.release_defaults import FORMAT_1_RELEASE
from marl_traffic.config.yaml_files import EMPTY, read_yaml
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.paths import expand_user_path
from marl_traffic.sweeps.spec import Settings, SweepSpec

_PER_TRIAL_KEYS = ("seed", "workers")  # the sweep sets these, so a base config does not
_RELEASE_SWEEPS_FILE = Path(__file__).with_name("release_sweeps.yaml")


@dataclass(frozen=True)
class SweepFile:
    """A sweep as read from its file."""

    spec: SweepSpec
    """With the base config and the overrides merged into `settings`."""
    base_config_file: Path | None
    """The file that the key `config` names."""


def read_sweep_file(
    source: str | Path | Mapping[str, Any], overrides: Settings, is_format_1: bool = False
) -> SweepFile:
    """Read and validate a sweep.

    Args:
        source: A YAML file, the name of a bundled sweep, or the content of such a file.
        overrides: Settings for every trial. A key in it is no longer varied.
        is_format_1: Whether to read it as release 0.3.0 did, with the defaults and the bundled sweeps of that release.

    Raises:
        InputError: The file, or a combination of settings in it, is invalid.
    """
    if isinstance(source, Mapping):
        path, directory, document = None, Path.cwd(), dict(source)
    else:
        path = find_config_file(source, "tune_configs")
        directory, document = path.parent.absolute(), read_yaml(path)
        if is_format_1 and not expand_user_path(source).is_file():
            document = read_yaml(_RELEASE_SWEEPS_FILE).get(path.stem, document)
    if is_format_1:
        overrides = overrides | {"defaults": FORMAT_1_RELEASE}
    source_name = path or "sweep"
    if misplaced_keys := sorted(document.keys() & (Config.model_fields.keys() - SweepSpec.model_fields.keys())):
        raise InputError(f"{source_name}: put '{misplaced_keys[0]}' under `settings`, or under `space` to vary it.")
    document = _drop_empty_sections(document)
    base_config_file = _find_base_config(str(document.pop("config")), directory) if "config" in document else None
    spec = validate_settings(SweepSpec, document, path)

    def normalize(settings: Settings | None) -> Settings:
        return _make_paths_absolute(replace_empty_values(settings or {}, source_name), directory)

    variants = {name: normalize(variant) for name, variant in spec.variants.items()}
    variant_keys = {key for variant in variants.values() for key in variant}
    if conflicts := sorted(variant_keys & spec.space.keys()):
        raise InputError(f"{source_name}: '{conflicts[0]}' is set under both `variants` and `space`. Remove one.")
    if conflicts := sorted(variant_keys & overrides.keys()):
        raise InputError(
            f"{conflicts[0]}: the variants of this sweep differ in it, so it cannot be set for all of them."
        )
    document["variants"] = variants
    document["settings"] = (
        _read_base_settings(base_config_file) | normalize(spec.settings) | _make_paths_absolute(overrides, Path.cwd())
    )
    document["space"] = normalize(
        {key: domain for key, domain in document.get("space", {}).items() if key not in overrides}
    )
    spec = validate_settings(SweepSpec, document, path)
    try:
        spec.make_extreme_configs()
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None
    return SweepFile(spec, base_config_file)


def _drop_empty_sections(document: Mapping[str, Any]) -> dict[str, Any]:
    """An empty section has its default, and an empty variant changes no setting."""
    sections = {key: value for key, value in document.items() if value is not None and value is not EMPTY}
    if isinstance(variants := sections.get("variants"), dict):
        sections["variants"] = {name: None if variant is EMPTY else variant for name, variant in variants.items()}
    return sections


def _find_base_config(name: str, directory: Path) -> Path:
    return directory / name if (directory / name).is_file() else find_config_file(name)


def _read_base_settings(file: Path | None) -> Settings:
    """Return only what the user wrote, so that defaults and calibration follow each trial."""
    explicit_values = load_settings(file).explicit_values
    return _make_paths_absolute({k: v for k, v in explicit_values.items() if k not in _PER_TRIAL_KEYS}, Path.cwd())


def _make_paths_absolute(settings: Settings, directory: Path) -> Settings:
    """Trials run in other working directories. A path is looked up in `directory` first, and then in this one."""
    return resolve_relative_paths(resolve_relative_paths(settings, directory), Path.cwd())
