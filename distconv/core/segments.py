"""How transforms of one length cover a convolved axis."""

from dataclasses import dataclass

from distconv.core.boxes import ceil_div
from distconv.core.problems import Axis


@dataclass(frozen=True, slots=True)
class Segments:
    """Overlap-save: segment s takes `length` indices of the extended x, from `start + s * step` on.

    Its circular convolution with h, cut or padded to `length`, holds the outputs from `s * step` on
    at the positions from `skip` on.
    """

    length: int
    count: int
    step: int
    skip: int
    start: int

    def reads(self, segment: int) -> range:
        first = self.start + segment * self.step
        return range(first, first + self.length)


def whole_length(axis: Axis) -> int:
    """The shortest transform that covers the axis in one segment."""
    return min(axis.outputs + axis.taps - 1, _length_sharing_zeros(axis))


def _length_sharing_zeros(axis: Axis) -> int:
    """With x at the start of its segment, the zeros after it also serve as the zeros before it."""
    if axis.boundary != "constant" or not 0 <= axis.offset < axis.taps:
        return axis.outputs + axis.taps
    return max(axis.outputs + axis.offset, axis.samples + axis.taps - 1 - axis.offset)


def is_periodic(axis: Axis) -> bool:
    """Whether a cyclic transform of the axis's own length, with no padding, gives the outputs."""
    return axis.boundary == "wrap" and axis.taps <= axis.samples == axis.outputs


def segments(axis: Axis, length: int, align: int = 1) -> Segments:
    """Cover the axis. `length` is at least the taps, or at least `whole_length`.

    Where it costs at most 2% more segments, outputs start at multiples of `align`.
    """
    skip = axis.taps - 1
    if length >= _length_sharing_zeros(axis) and length < axis.outputs + skip:
        return Segments(length, 1, axis.outputs, axis.offset, 0)
    step = length - skip
    count = ceil_div(axis.outputs, step)
    aligned = step // align * align
    if aligned * (count + count // 50) >= axis.outputs:
        step, skip, count = aligned, length - aligned, ceil_div(axis.outputs, aligned)
    return Segments(length, count, step, skip, axis.offset - skip)
