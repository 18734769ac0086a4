"""Fills fresh heap memory with garbage, so that a stale right answer cannot pass."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

_M_PERTURB = -6
# glibc fills a new block with the complement of the low byte: 0xFF, a NaN in every float type.
_PERTURB_WITH_NAN = 0x100

# Two caches of small blocks bypass that, each keeping seven blocks of a size: numpy's, for every
# size in bytes, and behind it glibc's, for sizes 16 bytes apart.
_CACHE_DEPTH = 7
_CACHE_LIMIT = 1032


class Heap:
    def __init__(self, *, numpy_allocates: bool) -> None:
        self._mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
        self._garbage = np.full(_CACHE_LIMIT, 0xFF, np.uint8)
        # A size that comes twice empties numpy's cache, and then reaches glibc's.
        glibc_sizes = range(24, _CACHE_LIMIT + 1, 16)
        self._numpy_sizes = range(4, _CACHE_LIMIT, 4) if numpy_allocates else glibc_sizes
        sizes = [*self._numpy_sizes, *glibc_sizes]
        self._templates = [self._garbage[:size] for size in sizes] * _CACHE_DEPTH
        self._odd_sizes: set[int] = set()

    def remember(self, sizes: Iterable[int]) -> None:
        """Note the byte sizes of results, whose blocks may come back in a later call."""
        small = (size for size in sizes if size < _CACHE_LIMIT)
        self._odd_sizes.update(size for size in small if size not in self._numpy_sizes)

    @contextmanager
    def poisoned(self) -> Iterator[None]:
        self._overwrite_cached_blocks()
        self._perturb(_PERTURB_WITH_NAN)
        try:
            yield
        finally:
            self._perturb(0)

    def _overwrite_cached_blocks(self) -> None:
        odd = [self._garbage[:size] for size in self._odd_sizes] * _CACHE_DEPTH
        self._odd_sizes.clear()
        # The copies must all exist at once, or each would reuse the block of the one before.
        list(map(np.ndarray.copy, self._templates + odd))

    def _perturb(self, value: int) -> None:
        if self._mallopt:
            self._mallopt(_M_PERTURB, value)
