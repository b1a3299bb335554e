"""The choice between the CPU and a GPU."""

import warnings
from typing import NamedTuple

import torch


class DeviceChoice(NamedTuple):
    """The device that a learner uses."""

    device: torch.device
    note: str | None = None
    """For the user: why the learner uses the CPU in place of a GPU."""


def select_device(is_gpu_requested: bool, gpu_index: int = 0) -> DeviceChoice:
    """Return the CUDA device `gpu_index` if `is_gpu_requested` and it can run a kernel, and otherwise the CPU."""
    if not is_gpu_requested:
        return DeviceChoice(torch.device("cpu"))
    if not torch.cuda.is_available():
        return DeviceChoice(torch.device("cpu"), f"torch {torch.__version__} finds no GPU, so training uses the CPU.")
    device = torch.device("cuda", gpu_index)
    try:
        _run_kernel(device)
    except RuntimeError as error:
        return DeviceChoice(
            torch.device("cpu"),
            f"torch {torch.__version__} cannot run on this GPU ({str(error).splitlines()[0]}), so training uses the "
            "CPU. Install a torch build that supports the GPU, or set device=cpu.",
        )
    return DeviceChoice(device)


def _run_kernel(device: torch.device) -> None:
    """`torch.cuda.is_available` is true even for an architecture that the build has no kernels for."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, device=device).add(1).item()
