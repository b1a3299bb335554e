"""Running functions as Ray tasks on nodes that have neither the user's scenario files nor their modules."""

import io
import pickle
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from marl_traffic.cluster.user_modules import install_modules, pickle_user_modules_by_value, serialize_modules
from marl_traffic.envs.errors import InputError, SimulationError
from marl_traffic.envs.sumo.scenarios.archive import ScenarioArchive
from marl_traffic.envs.sumo.scenarios.scenario import Scenario

type _ScenarioKey = tuple[str, str, int]

_extracted_scenarios: dict[_ScenarioKey, Scenario] = {}
"""A worker process runs many tasks, and extracts each scenario once."""


@dataclass(frozen=True)
class _SharedInputs:
    archives: dict[_ScenarioKey, ScenarioArchive]
    serialized_modules: bytes


def iterate_task_results(
    functions: Sequence[Callable[[], Any]], import_directories: Collection[str], max_task_count: int
) -> Generator[tuple[int, Any]]:
    """Yield the index and the result of each function as it completes. Ray repeats a task whose node is lost.

    Args:
        functions: Each runs on one CPU. The files of any `Scenario` that it holds are sent with it.
        import_directories: The user's modules that were imported from these are sent too.
        max_task_count: The most tasks that are submitted at once. Those that find no CPU grow the cluster.

    Raises:
        SimulationError: A task's process died on every attempt.
    """
    import ray

    archives: dict[_ScenarioKey, ScenarioArchive] = {}
    serialized_modules = serialize_modules(import_directories)
    with pickle_user_modules_by_value():
        serialized_functions = [_serialize_function(function, archives) for function in functions]
    shared_inputs = ray.put(_SharedInputs(archives, serialized_modules))
    task = ray.remote(num_cpus=1)(_run_function)
    indices_by_reference: dict[Any, int] = {}
    submitted_count = 0
    try:
        for _ in functions:
            while submitted_count < len(functions) and len(indices_by_reference) < max_task_count:
                reference = task.remote(serialized_functions[submitted_count], shared_inputs)
                indices_by_reference[reference] = submitted_count
                submitted_count += 1
            (reference,), _pending = ray.wait(list(indices_by_reference))
            yield indices_by_reference.pop(reference), ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, InputError | SimulationError) else error) from None
    except ray.exceptions.RayError as error:
        raise SimulationError(f"A worker died, and so did its replacements. {' '.join(str(error).split())}") from None
    finally:
        for reference in indices_by_reference:
            ray.cancel(reference, force=True)


def _serialize_function(function: Callable[[], Any], archives: dict[_ScenarioKey, ScenarioArchive]) -> bytes:
    """Pickle `function` with a key in place of each `Scenario`, and add the missing ones to `archives`."""

    class ScenarioPickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> _ScenarioKey | None:
            if not isinstance(value, Scenario):
                return None
            key = value.name, value.digest, value.end_ms
            if key not in archives:
                archives[key] = ScenarioArchive.from_scenario(value)
            return key

    buffer = io.BytesIO()
    ScenarioPickler(buffer).dump(function)
    return buffer.getvalue()


def _run_function(serialized_function: bytes, inputs: _SharedInputs) -> Any:
    class ScenarioUnpickler(pickle.Unpickler):
        def persistent_load(self, key: _ScenarioKey) -> Scenario:
            if key not in _extracted_scenarios:
                _extracted_scenarios[key] = inputs.archives[key].extract()
            return _extracted_scenarios[key]

    install_modules(inputs.serialized_modules)
    return ScenarioUnpickler(io.BytesIO(serialized_function)).load()()
