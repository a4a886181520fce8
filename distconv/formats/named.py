"""Kernels given by name, such as `gaussian:1,3,3`. Each sums to 1, and its sizes count samples."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distconv.core.errors import BadValue

MOST_TAPS = 1 << 27  # 1 GiB, on every rank
SIGMAS = 4  # where scipy.ndimage cuts a Gaussian off


def is_named(kernel: str) -> bool:
    """Whether a kernel argument is a name, well formed or not, rather than a path."""
    name, colon, _ = kernel.partition(":")
    return bool(colon) and name.strip().lower() in FAMILIES


def named_kernel(kernel: str, ndim: int, flat: bool = False) -> NDArray[np.float64]:
    """The taps for an image with `ndim` spatial axes. A list of sizes gives an axis for each.

    One size spans all of them, or all but the first of a `flat` image.
    """
    name, _, listed = kernel.partition(":")
    family = FAMILIES[name.strip().lower()]
    sizes = [_size(word, kernel, family) for word in re.split(r"[,×]|(?<=[\d.\s])x", listed)]
    if len(sizes) > ndim:
        raise BadValue(
            f"the kernel {kernel} has {len(sizes)} sizes, but the image has {ndim} spatial axes; "
            "give one size, or one per axis, and write decimals with a point"
        )
    if len(sizes) == 1:
        sizes *= ndim - flat
    lengths = [family.length(min(size, MOST_TAPS + 1)) for size in sizes]
    if math.prod(lengths) > MOST_TAPS:
        raise BadValue(
            f"the kernel {kernel} would have more than {MOST_TAPS:,} taps in {len(sizes)} dimensions; "
            "choose smaller sizes, which count samples, or save the kernel as a file"
        )
    # An axis of size 0 has one tap, at distance 0 on any scale.
    distances = np.ix_(
        *((np.arange(n) - n // 2) / (size or 1) for n, size in zip(lengths, sizes, strict=True))
    )
    taps = family.profile(functools.reduce(np.add, map(np.square, distances)))
    taps /= taps.sum()
    return taps


class Family(NamedTuple):
    size: str  # what its number must be
    allows: Callable[[float], bool]
    length: Callable[[float], int]
    profile: Callable[[NDArray], NDArray]  # of the squared distance from the centre, in sizes


FAMILIES = {
    "gaussian": Family(
        "a standard deviation of 0 or more",
        allows=lambda sigma: sigma >= 0,
        length=lambda sigma: 2 * int(SIGMAS * sigma + 0.5) + 1,
        profile=lambda squared: np.exp(-0.5 * squared),
    ),
    "box": Family(
        "a whole width of 1 or more",
        allows=lambda width: width >= 1 and width.is_integer(),
        length=int,
        profile=np.ones_like,
    ),
    "disk": Family(
        "a radius of 0 or more",
        allows=lambda radius: radius >= 0,
        length=lambda radius: 2 * int(radius) + 1,
        profile=lambda squared: (squared <= 1 + 1e-12).astype(float),  # the rim counts, despite rounding
    ),
}


def _size(word: str, kernel: str, family: Family) -> float:
    try:
        size = float(word)
    except ValueError:
        size = math.nan
    if not (math.isfinite(size) and family.allows(size)):
        raise BadValue(f"in the kernel {kernel}, {word.strip()!r} is not {family.size}, in samples")
    return size
