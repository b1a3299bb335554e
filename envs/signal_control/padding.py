"""Padding of per-signal arrays to a common shape."""

from collections.abc import Iterable, Sequence

import numpy as np


def stack_padded(arrays: Iterable[np.ndarray | Sequence[object]], fill: float, ndim: int = 1) -> np.ndarray:
    """Stack arrays of different shapes along a new first axis.

    Args:
        arrays: Arrays with the same number of axes.
        fill: The padding value. It also sets the data type of the result.
        ndim: The number of axes of each array. It is only read if `arrays` is empty.

    Returns:
        An array of shape `[len(arrays), *largest shape]`.
    """
    parts = [np.asarray(array) for array in arrays]
    largest_shape = np.max([part.shape for part in parts], axis=0) if parts else (1,) * ndim
    stacked = np.full((len(parts), *largest_shape), fill)
    for row, part in zip(stacked, parts, strict=True):
        row[tuple(map(slice, part.shape))] = part
    return stacked
