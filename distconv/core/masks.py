"""A caller's value as a NumPy array, with its missing samples."""

from typing import Any

import numpy as np


def with_its_mask(value: Any) -> np.ndarray:
    """NumPy drops that of astropy's `Masked` and `CCDData`, and those of the planes in a list."""
    array, mask = np.asarray(value), getattr(value, "mask", None)
    if isinstance(value, list | tuple) and array.ndim > 1 and any(hasattr(part, "mask") for part in value):
        mask = np.stack([np.ma.getmaskarray(with_its_mask(part)) for part in value])
    if isinstance(mask, np.ndarray | np.bool_ | bool) and np.any(mask):
        return np.ma.MaskedArray(array, mask)
    return array
