"""Runs the transposed strategy. The batch goes in rounds.

With overlap, one round travels while its neighbours are transformed and multiplied.
"""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

from distconv.core.boxes import Box, split
from distconv.devices import Accelerator, Array
from distconv.layers.arrays import dense
from distconv.layers.planner import Question, Way
from distconv.layers.products import Product
from distconv.layers.routines import Products, Transform
from distconv.layers.shapes import SOURCES, Role, W, X, Y
from distconv.layers.sharing import Arrival, Boxes, Share
from distconv.layers.tilings import tiling

IN_FLIGHT = 4  # rounds whose buffers may exist at once
Parts = tuple[range, ...]  # for each rank, some of its images or output channels, counted from its first
T = TypeVar("T")


@functools.lru_cache(maxsize=256)
def product_of(question: Question, way: Way, frequencies: int, rows: int) -> Product:
    assert issubclass(way.routine, Products)
    return way.routine.product_of(question.layer, question.target, frequencies, rows, question.machine)


@functools.lru_cache(maxsize=256)
def transform_of(question: Question, way: Way, role: Role, images: int) -> Transform:
    assert issubclass(way.routine, Products)
    layer, target, machine = question[:3]
    return way.routine.kind(tiling(layer, target, way.lengths, role), images, machine)


class Rounds:
    """Making it compiles the kernels and allocates the result, and sends nothing."""

    def __init__(self, share: Share, slabs: dict[Role, Boxes], way: Way, overlap: bool) -> None:
        question, _, group = self._share = share
        self._slabs, self._overlap, self._call = slabs, overlap, share.call
        cuts = (split(range(box.shape[0]), way.pieces[0]) for box in slabs[X])
        self._rounds: list[Parts] = list(zip(*cuts, strict=True))
        self._rows: Parts = tuple(range(box.shape[0]) for box in slabs[W])

        rows = len(self._rows[group.rank])
        sizes = {(W, rows)} | {(role, len(parts[group.rank])) for role in (X, Y) for parts in self._rounds}
        self._transforms = {size: transform_of(question, way, *size) for size in sizes}
        self._bands = split(range(self._transforms[W, rows].shape[0]), group.size)
        band, tiles = len(self._bands[group.rank]), transform_of(question, way, X, 1).tiling.tiles
        totals = {tiles * sum(map(len, parts)) for parts in self._rounds}
        self._products = {total: product_of(question, way, band, total) for total in totals}
        if isinstance(group.device, Accelerator):
            needed = (t.programs(inverse=t.key.role is question.target) for t in self._transforms.values())
            group.device.kernels(
                [*itertools.chain(*needed, *(p.programs() for p in self._products.values()))]
            )
        shape = slabs[question.target][group.rank].shape
        self._result = group.device.xp.empty(shape, question.layer.dtype)

    def run(self, blocks: list[Array]) -> Array:
        share, target = self._share, self._share.question.target
        fetching = {role: share.fetch(role, blocks[role], self._slabs[role]) for role in SOURCES[target]}
        sources = {role: arrival() for role, arrival in fetching.items()}
        if target is W:
            self._sum_over_rounds(sources)
        else:
            self._filter_rounds(sources)
        return share.deliver(self._result, self._slabs[target])

    def _filter_rounds(self, sources: dict[Role, Array]) -> None:
        target = self._share.question.target
        source = SOURCES[target][0]
        weights = self._to_bands(W, sources[W], self._rows)
        arriving = self._paced(self._to_bands(source, sources[source], images) for images in self._rounds)
        returning = self._ahead(
            self._from_bands(self._multiply(arrival(), weights()), images)
            for arrival, images in zip(self._ahead(arriving), self._rounds, strict=True)
        )
        for arrival, images in zip(returning, self._rounds, strict=True):
            self._restore(arrival(), images)

    def _sum_over_rounds(self, sources: dict[Role, Array]) -> None:
        arriving = (
            [self._to_bands(role, sources[role], images) for role in SOURCES[W]] for images in self._rounds
        )
        terms = (self._multiply(left(), right()) for left, right in self._ahead(self._paced(arriving)))
        total = next(terms)
        for term in terms:
            total += term
        self._restore(self._from_bands(total, self._rows)(), self._rows)

    def _ahead(self, steps: Iterable[T]) -> Iterator[T]:
        """With overlap, each step is handed on only once the next has been started."""
        started: deque[T] = deque()
        for step in steps:
            started.append(step)
            if len(started) > self._overlap:
                yield started.popleft()
        while started:
            yield started.popleft()

    def _paced(self, rounds: Iterable[T]) -> Iterator[T]:
        """A GPU's host would queue all rounds at once, and hold the buffers of all."""
        allowed = IN_FLIGHT if self._overlap else 1
        for count, started in enumerate(rounds, 1):
            yield started
            if self._call.device.is_gpu and count < len(self._rounds) and count % allowed == 0:
                self._share.group.finish()

    def _boxes(self, role: Role, parts: Parts) -> tuple[Boxes, Boxes]:
        """Of the spectrum of each rank's part: by rank's part, and by band."""
        transform = self._transforms[role, len(parts[self._share.group.rank])]
        frequencies, groups, _, channels = map(range, transform.shape)
        edges = [0, *itertools.accumulate(len(part) * transform.tiling.tiles for part in parts)]
        by_part = tuple(Box((frequencies, groups, rows, channels)) for rows in map(range, edges, edges[1:]))
        return by_part, tuple(Box((band, groups, range(edges[-1]), channels)) for band in self._bands)

    def _to_bands(self, role: Role, block: Array, parts: Parts) -> Arrival:
        part = parts[self._share.group.rank]
        spectrum = self._transforms[role, len(part)].forward(dense(block[part.start : part.stop]), self._call)
        return self._send(spectrum, *self._boxes(role, parts))

    def _from_bands(self, spectrum: Array, parts: Parts) -> Arrival:
        return self._send(spectrum, *reversed(self._boxes(self._share.question.target, parts)))

    def _send(self, spectrum: Array, have: Boxes, want: Boxes) -> Arrival:
        arrival = self._share.send(spectrum, have, want, "the layer's spectra")
        if not self._overlap:
            arrival()
        return arrival

    def _multiply(self, left: Array, right: Array) -> Array:
        return self._products[left.shape[2]](left, right, self._call)

    def _restore(self, spectrum: Array, parts: Parts) -> None:
        part, target = parts[self._share.group.rank], self._share.question.target
        self._transforms[target, len(part)].inverse(
            spectrum, self._result[part.start : part.stop], self._call
        )
