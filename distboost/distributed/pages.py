"""A shard's bins as pages: runs of rows that are each in memory twice, in memory once, or on disk.

Bins that fit are a single page with both copies. Otherwise the worker's room for bins goes first to one copy of the
training rows, then to the evaluation rows, and last to the training rows' second copy, which only speeds up the
partitioning. The one copy of training rows is by row, and that of evaluation rows by column.
"""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import numpy as np

from distboost.data.binned import BYTE, SPARSE, WIDE, BinnedBatch, BinnedRows, Bundling, Cuts
from distboost.data.binning.bundling import column_count
from distboost.data.binning.stores import StoreWriter, batch_of, join_batches, padded_width, without_columns
from distboost.distributed.budget import SPARSE_BY_COLUMN, SPARSE_BY_ROW, MemoryBudget, release_free_memory
from distboost.distributed.scratch import ScratchFile, StoredArrays

_SPARSE_COLUMN_BYTES = 48  # a page is at least four times as large as its tables of the sparse columns


class Page(NamedTuple):
    start: int  # among the shard's rows
    stop: int
    size: int  # the bytes of one copy
    column_size: int  # those of the second copy, for training rows
    bins: BinnedRows | None  # if it is in memory
    stored: StoredArrays | None = None  # if it has ever been on disk

    @property
    def held(self) -> int:
        return 0 if self.bins is None else self.size + self.column_size * self.bins.has_columns


class PagedBins:
    """`pages` is only ever replaced by a list with the same bins, so other threads may read it at any time."""

    def __init__(self, rows: int, cuts: Cuts, bundling: Bundling, histograms: bool, budget: MemoryBudget) -> None:
        self.rows, self.cuts, self.bundling, self.histograms, self._budget = rows, cuts, bundling, histograms, budget
        self.pages: list[Page] = []
        self.held = 0  # bytes in memory, with those that are promised to it
        self._file: ScratchFile | None = None
        self._reader: ThreadPoolExecutor | None = None

    def fill(self, batches: Iterable[BinnedBatch]) -> None:
        """With all the rows, in one page if the budget has room for that."""
        budget, needs, size = self._budget, self._budget.needs, self._whole_size()
        # The shards of a data set are filled at once, and must all find room for both copies, or else none.
        all_shards = size * max(budget.share * needs.training_rows / max(self.rows, 1), 1)
        expected = all_shards + budget.share * needs.evaluation_bins if self.histograms else size
        budget.add_bins(self)
        if expected <= budget.bin_room and self._take(size):
            self.hold(self._write(self.rows, batches, by_column=True))
        else:
            release_free_memory()
            self._replace(self._paginate(batches))

    def hold(self, bins: BinnedRows) -> None:
        """Take all the rows as one page."""
        self._replace([self._page(0, bins)])

    # Reading

    @property
    def is_whole(self) -> bool:
        return len(self.pages) == 1 and (bins := self.pages[0].bins) is not None and bins.has_columns

    @property
    def disk_bytes(self) -> int:
        return sum(page.size for page in self.pages if page.bins is None)

    def whole(self) -> BinnedRows:
        """For the methods that need all rows in memory, as one page."""
        if not self.is_whole:
            self.hold(self._write(self.rows, self.batches(self._budget.page_bytes // 4), by_column=True))
        return self._open(self.pages[0])

    def scan(self) -> Iterator[tuple[Page, BinnedRows]]:
        """One pass over the pages. While one is in use, another thread reads the next from disk."""
        pages, coming = self.pages, None
        for index, page in enumerate(pages):
            bins, coming = coming or self._open(page), None
            if index + 1 < len(pages) and pages[index + 1].bins is None:
                coming = self._open(pages[index + 1])
                self._reader = self._reader or ThreadPoolExecutor(1, "distboost-read-ahead")
                self._reader.submit(_touch, weakref.ref(_mapping_of(coming)))
            yield page, bins
            if page.bins is None:  # now, since the caller still refers to it while the page after the next is read
                _mapping_of(bins).madvise(mmap.MADV_DONTNEED)

    def batch(self, start: int, stop: int) -> BinnedBatch:
        """A copy of some of the shard's rows."""
        pages = self.pages
        pages = [page for page in pages if page.start < stop and start < page.stop] or pages[:1]
        ranges = [np.clip([start, stop], page.start, page.stop) - page.start for page in pages]
        return join_batches(
            [batch_of(self._open(page), self.bundling, *own.tolist()) for page, own in zip(pages, ranges, strict=True)]
        )

    def _open(self, page: Page) -> BinnedRows:
        if page.bins is not None:
            return page.bins
        assert page.stored is not None
        return BinnedRows(*page.stored.map())

    def batches(self, size: int) -> Iterator[BinnedBatch]:
        """All the rows, about this many bytes at a time."""
        for page, bins in self.scan():
            rows = page.stop - page.start
            step = max(16, size * rows // max(page.size, 1))
            for start in range(0, max(rows, 1), step):
                yield batch_of(bins, self.bundling, start, min(start + step, rows))

    # Moving pages

    def shrink(self) -> None:
        """Give up what is more than this shard's part of the room."""
        once, twice = self._allowance()
        if self.held <= once + twice or not self.rows:
            return
        if len(self.pages) == 1 and self.pages[0].size > self._budget.page_bytes:
            self._move(0, self._with_one_copy(self.pages[0]))
            self._replace(self._paginate(self.batches(self._budget.page_bytes // 4), room=once))
        for index in reversed(range(len(self.pages))):
            if self.held > once + twice:
                self._move(index, self._with_one_copy(self.pages[index]))
        for index in reversed(range(len(self.pages))):
            if self.held > once + twice:
                self._move(index, self._on_disk(self.pages[index]))

    def grow(self) -> None:
        """Take up this shard's part of the room, as far as it is free."""
        once, twice = self._allowance()
        for index, page in enumerate(self.pages):
            if page.bins is None and self.held + page.size <= once and self._take(page.size):
                self._move(index, page._replace(bins=BinnedRows(*map(np.copy, self._open(page)))))
        for index, page in enumerate(self.pages):
            has_one_copy = page.bins is not None and not page.bins.has_columns
            if has_one_copy and self.held + page.column_size <= once + twice and self._take(page.column_size):
                bins = self._write(page.stop - page.start, [self.batch(page.start, page.stop)], by_column=True)
                kept = self._open(page)
                self._move(index, page._replace(bins=bins._replace(byte_rows=kept.byte_rows, wide_rows=kept.wide_rows)))

    def _allowance(self) -> tuple[float, float]:
        """The bytes that it may hold of its first and of its second copy. All shards of a kind get the same share."""
        pages = [(bins.histograms, page) for bins in self._budget.all_bins() for page in bins.pages]
        training = sum(page.size for histograms, page in pages if histograms)
        evaluation = sum(page.size for _, page in pages) - training
        room = self._budget.bin_room

        def part(own: int, before: int, wanted: int) -> float:
            return own * min(max((room - before) / max(wanted, 1), 0), 1)

        size, column_size = sum(page.size for page in self.pages), sum(page.column_size for page in self.pages)
        once = part(size, 0, training) if self.histograms else part(size, training, evaluation)
        return once, part(column_size, training + evaluation, sum(page.column_size for _, page in pages))

    def _take(self, size: int) -> bool:
        with self._budget.lock:
            fits = self._budget.has_room(size)
            self.held += size * fits
            return fits

    def _move(self, index: int, page: Page) -> None:
        self._replace([*self.pages[:index], page, *self.pages[index + 1 :]])

    def _replace(self, pages: list[Page]) -> None:
        self.pages, self.held = pages, sum(page.held for page in pages)

    def _with_one_copy(self, page: Page) -> Page:
        return page._replace(bins=without_columns(page.bins)) if page.bins and self.histograms else page

    def _on_disk(self, page: Page) -> Page:
        if page.stored is None:
            assert self._budget.folder is not None and page.bins is not None
            self._file = self._file or ScratchFile(self._budget.folder)
            page = page._replace(stored=self._file.append(page.bins))
        return page._replace(bins=None)

    # Making pages

    def _paginate(self, batches: Iterable[BinnedBatch], room: float | None = None) -> list[Page]:
        """Pages of one copy. They stay in memory up to `room`, or else while the budget has room."""
        pages: list[Page] = []
        size = max(self._budget.page_bytes, _SPARSE_COLUMN_BYTES * column_count(self.bundling, SPARSE))
        for group in _grouped(batches, size):
            bins = self._write(sum(batch.rows for batch in group), group, by_column=not self.histograms)
            group.clear()
            page = self._page(pages[-1].stop if pages else 0, bins)
            fits = self._take(page.size) if room is None else (room := room - page.size) >= 0
            pages.append(page if fits or not page.stop else self._on_disk(page))
            del bins, page
        return pages

    def _write(self, rows: int, batches: Iterable[BinnedBatch], *, by_column: bool) -> BinnedRows:
        writer = StoreWriter(rows, self.bundling, by_row=self.histograms, by_column=by_column)
        for batch in batches:
            writer.add(batch)
        return writer.finish()

    def _page(self, start: int, bins: BinnedRows) -> Page:
        rows, size, column_size = bins.rows, sum(array.nbytes for array in bins), 0
        if self.histograms:
            size = sum(array.nbytes for array in without_columns(bins))
            sparse = SPARSE_BY_COLUMN * len(bins.row_bins) + 8 * len(bins.bin_starts)
            column_size = rows * (len(bins.byte_columns) + 2 * len(bins.wide_columns)) + sparse
        return Page(start, start + rows, size, column_size, bins)

    def _whole_size(self) -> int:
        """Sparse entries are estimated, and count once more for the time in which they are sorted by column."""
        widths = column_count(self.bundling, BYTE), 2 * column_count(self.bundling, WIDE)
        row = sum(width + padded_width(width) * self.histograms for width in widths)
        entry = (2 * SPARSE_BY_COLUMN + SPARSE_BY_ROW * self.histograms) * (SPARSE in self.bundling.store)
        return int(self.rows * (row + entry * max(self._budget.needs.row_entries, self.bundling.row_entries)))


def _grouped(batches: Iterable[BinnedBatch], page_bytes: int) -> Iterator[list[BinnedBatch]]:
    """The same rows in groups of up to about that size, of which there is at least one."""
    group: list[BinnedBatch] = []
    size = 0
    for batch in batches:
        step = max(1, page_bytes // 4 * batch.rows // max(batch.nbytes, 1))
        for start in range(0, max(batch.rows, 1), step):
            part = batch.between(start, start + step)
            if size and size + part.nbytes > page_bytes:
                yield group
                group, size = [], 0
            group.append(part)
            size += part.nbytes
    yield group


def _mapping_of(bins: BinnedRows) -> mmap.mmap:
    return cast(mmap.mmap, bins.byte_rows.base)


def _touch(mapping: "weakref.ref[mmap.mmap]") -> None:
    """The reference is weak so that a thread that has fallen behind keeps no page in memory."""
    if (memory := mapping()) is not None:
        np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE].max()
