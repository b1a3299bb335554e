"""Training data in host memory as NumPy arrays, or on an accelerator as tensors. Both are indexed alike."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ArrayStorage:
    """Creates tensors on `device`, or NumPy arrays if that is None."""

    device: "torch.device | None" = None

    @classmethod
    def for_device(cls, device: "torch.device") -> Self:
        """Return the fastest storage for batches that are used on `device`. On a CPU, NumPy indexes faster."""
        return cls(None if device.type == "cpu" else device)

    def upload(self, values: np.ndarray) -> Any:
        """Return `values` in this storage."""
        if self.device is None:
            return values
        import torch

        return torch.tensor(values, device=self.device)

    def download(self, values: Any) -> np.ndarray:
        """Return the stored `values` as a NumPy array. Those in host memory are not copied."""
        array: np.ndarray = values if isinstance(values, np.ndarray) else values.cpu().numpy()
        return array

    def allocate_rows(self, row_count: int, example: np.ndarray) -> Any:
        """Return `row_count` rows of zeros with the row shape and type of `example`."""
        shape = row_count, *example.shape[1:]
        if self.device is None:
            return np.zeros(shape, example.dtype)  # the operating system commits only the rows that are written
        return self.upload(example[:0]).new_zeros(shape)


HOST_STORAGE = ArrayStorage()
