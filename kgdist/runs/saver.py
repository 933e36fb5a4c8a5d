"""Writes checkpoints and metrics in the background."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import safetensors.torch
import torch

from kgdist.distributed.process_group import ProcessGroup
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import EpochPosition
from kgdist.runs.history import History
from kgdist.runs.run import Run
from kgdist.sharding.prefetcher import Channel, Prefetcher
from kgdist.storage import Folder, scratch_folder
from kgdist.storage.lease import Lease
from kgdist.tables import Tables

BUFFER_BYTES = 1 << 26  # of files that wait in memory for their turn
WRITERS = 4
TIME_SHARE = 0.04  # of a run, that checkpoints may take by default
SMALL_BYTES = 1 << 20  # a checkpoint up to this size is always affordable
GUESSED_RATE = 3e8  # bytes a second, until a checkpoint has been timed


@contextmanager
def open_saver(
    run: Run, lease: Lease, world: ProcessGroup, serial: int, size: float = 0, votes: Channel | None = None
) -> Iterator["Saver"]:
    """A saver whose checkpoints follow the one numbered `serial`. Leaving the block waits for its writes.

    `size` is the bytes of a checkpoint. Several workers need a channel for their `votes`.
    """
    with ExitStack() as stack:
        spill = None if run.folder.is_local else stack.enter_context(scratch_folder(run.config.memory.spill_dir))
        writers, publisher = ThreadPoolExecutor(WRITERS), ThreadPoolExecutor(1)
        for pool in (writers, publisher):
            stack.callback(pool.shutdown, cancel_futures=True)
        reader = stack.enter_context(closing(Prefetcher(torch.device("cpu"))))
        saver = Saver(run, lease, world, serial, size, votes, _Writer(lease, spill, writers), reader, publisher)
        yield saver
        saver.finish()


class _Writer:
    """Writes one worker's files of a checkpoint, with a bounded number of bytes waiting in memory."""

    def __init__(self, lease: Lease, spill: Folder | None, pool: ThreadPoolExecutor) -> None:
        self._lease, self._spill, self._pool = lease, spill, pool

    def start(self, folder: Folder, files: Iterable[tuple[str, Tables]]) -> Callable[[], dict[str, int]]:
        """Read all the tables. Returns a function that waits for the writes, and gives the files' checksums."""
        checksums, waiting = {}, dict[Future[None], int]()
        for file, tables in files:
            content = safetensors.torch.save(tables)
            checksums[file] = zlib.crc32(content)
            if sum(size for write, size in waiting.items() if not write.done()) < BUFFER_BYTES:
                waiting[self._pool.submit(self._write, folder, file, content)] = len(content)
            elif self._spill is None:
                self._write(folder, file, content)
            else:
                self._spill.write(file, content)
                waiting[self._pool.submit(self._write, folder, file, None)] = 0

        def finish() -> dict[str, int]:
            _unfinished(list(wait(waiting).done))
            return checksums

        return finish

    def _write(self, folder: Folder, file: str, content: bytes | None) -> None:
        if content is None:
            assert self._spill is not None
            content = self._spill.read(file)
            self._spill.remove_file(file)
        self._lease.check()
        folder.write(file, content)


class Saver:
    """Each worker writes its own files. Once all have, a thread of the leader writes the manifest and tidies up.

    All workers call its methods together.
    """

    def __init__(
        self,
        run: Run,
        lease: Lease,
        world: ProcessGroup,
        serial: int,
        size: float,
        votes: Channel | None,
        writer: _Writer,
        reader: Prefetcher,
        publisher: ThreadPoolExecutor,
    ) -> None:
        self.serial = serial  # of the latest checkpoint
        self._run, self._lease, self._world, self._votes = run, lease, world, votes
        self._writer, self._reader, self._publisher = writer, reader, publisher
        self._written: Future[dict[str, int]] | None = None  # while a checkpoint lacks its manifest
        self._manifest: Callable[[dict[str, int]], None] = lambda _: None
        self._publications: list[Future[None]] = []
        self._vote: Future[torch.Tensor] | None = None
        self._unrecorded: History | None = None
        self._saved_at, self._is_small = time.monotonic(), size <= SMALL_BYTES
        self._seconds = size / world.size / GUESSED_RATE  # that the latest checkpoint took

    def save(
        self,
        name: str,
        files: Iterable[tuple[str, Tables]],
        history: History,
        chosen: str | None = None,
        position: EpochPosition | None = None,
        in_background: bool = False,
    ) -> None:
        """Start a checkpoint, once `finish` has been called. The `files` are read now, or else `in_background`."""
        folder, began = self._run.checkpoints / name, time.monotonic()
        with self._world.phase("saving"):
            started = None if in_background else self._writer.start(folder, files)

        def write() -> dict[str, int]:
            checksums = (started or self._writer.start(folder, files))()
            self._seconds = time.monotonic() - began
            return checksums

        self.serial, self._written, self._saved_at = self.serial + 1, self._reader.submit(write), time.monotonic()
        self._manifest = partial(
            checkpoint.publish, folder, serial=self.serial, history=list(history), chosen=chosen, position=position
        )

    def is_affordable(self) -> bool:
        """Whether enough time has passed since the last checkpoint to make up for another."""
        since = time.monotonic() - self._saved_at
        is_ready = self._written is None or self._written.done()
        is_due = is_ready and since > min(self._seconds / TIME_SHARE, 60 * self._run.config.checkpoint.minutes)
        return self._is_small or self._world.reduce_on_leader(is_due, all)

    def record(self, history: History) -> None:
        """Write the metrics, though not ahead of a checkpoint that is under way."""
        self._unrecorded = list(history)
        self._advance()

    def poll(self) -> bool:
        """Take the next step with what is under way. Returns whether the clock calls for a checkpoint.

        Several workers act on the votes of the call before, so that none has to wait for the others here.
        """
        is_due = time.monotonic() - self._saved_at > 60 * self._run.config.checkpoint.minutes
        vote = torch.tensor([self._is_writing(), not is_due], dtype=torch.int32)
        with self._world.phase("saving"):
            if (votes := self._votes) and self._world.size > 1:
                before, self._vote = self._vote, votes.submit(partial(votes.world.all_reduce, vote))
                vote = before.result() if before else torch.ones(2)
        writing, not_due = vote.tolist()
        if self._written and not writing:
            self._advance()
        return not (writing or not_due)

    def finish(self) -> None:
        """Wait until all that was handed in is stored."""
        with self._world.phase("saving"):
            if self._written:
                self._written.result()
            self._advance()
            self._vote = None
            self._world.run_on_leader(lambda: _unfinished(list(wait(self._publications).done)))

    def _is_writing(self) -> bool:
        """Raises the error of any write that has failed."""
        self._publications = _unfinished(self._publications)
        return bool(self._written and _unfinished([self._written]))

    def _advance(self) -> None:
        def publish(checksums: list[dict[str, int] | None]) -> bool:
            if None in checksums:
                return False
            if self._written:
                merged = {file: crc for own in checksums for file, crc in (own or {}).items()}
                self._publish(partial(self._manifest, merged), self._run.tidy)
            if self._unrecorded is not None:
                self._publish(partial(self._run.record, self._unrecorded))
                self._unrecorded = None
            return True

        own = None if self._is_writing() else self._written.result() if self._written else {}
        with self._world.phase("saving"):
            if self._world.reduce_on_leader(own, publish):
                self._written = None

    def _publish(self, *tasks: Callable[[], None]) -> None:
        def work() -> None:
            for task in tasks:
                self._lease.check()
                task()

        self._publications.append(self._publisher.submit(work))


def _unfinished[T](futures: list[Future[T]]) -> list[Future[T]]:
    """Raises the error of any that has failed."""
    for future in futures:
        if future.done():
            future.result()
    return [future for future in futures if not future.done() or future.exception()]
