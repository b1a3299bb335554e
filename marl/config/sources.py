"""The sources of a setting's value, and their precedence."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

_CALIBRATION_INDEPENDENT_KEYS = {"seed", "workers", "learners", "device"}


class Source(StrEnum):
    """Where a value comes from. A later member takes precedence over an earlier one."""

    DEFAULT = "default"
    PRESET = "preset"
    """Implied by the algorithm, the kind of environment or other settings."""
    MACHINE = "machine"
    """Derived from the number of cores."""
    CALIBRATION = "calibration"
    """Measured on the scenario."""
    POLICY = "policy"
    """Inherited from the policy that `init` names."""
    FILE = "file"
    SET = "set"
    """The option `--set`."""
    FLAG = "flag"
    """A command-line flag or a Python keyword argument."""

    @property
    def precedence(self) -> int:
        return list(Source).index(self)

    @property
    def is_explicit(self) -> bool:
        """Whether the user wrote the value."""
        return self in (Source.FILE, Source.SET, Source.FLAG)


@dataclass(frozen=True)
class LayeredSettings:
    """Settings that have not been validated yet, each with its source."""

    values: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    file: str | Path | None = None
    """The file that values with the source `FILE` come from, for error messages."""

    @property
    def explicit_values(self) -> dict[str, Any]:
        """The values that the user wrote."""
        return {key: value for key, value in self.values.items() if self.sources[key].is_explicit}

    def merge(self, source: Source, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values`, except for keys whose present source takes precedence over `source`."""
        accepted = {
            key: value
            for key, value in values.items()
            if source.precedence >= self.sources.get(key, Source.DEFAULT).precedence
        }
        return replace(
            self, values={**self.values, **accepted}, sources={**self.sources, **dict.fromkeys(accepted, source)}
        )

    def override(self, source: Source, values: Mapping[str, Any]) -> Self:
        """Merge the user's `values`, and discard any calibration that was measured under other settings."""
        # The command line passes a single scenario as a list.
        changed_keys = {key for key in values if values[key] not in (self.values.get(key), [self.values.get(key)])}
        if changed_keys <= _CALIBRATION_INDEPENDENT_KEYS:
            return self.merge(source, values)
        return self.discard(Source.CALIBRATION).merge(source, values)

    def discard(self, *sources: Source) -> Self:
        """Return a copy without the values from `sources`."""
        kept_sources = {key: source for key, source in self.sources.items() if source not in sources}
        return replace(self, values={key: self.values[key] for key in kept_sources}, sources=kept_sources)

    def discard_derived(self) -> Self:
        """Return a copy with only the values that the user wrote."""
        return self.discard(*(source for source in Source if not source.is_explicit))
