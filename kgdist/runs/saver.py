"""Writes checkpoints and metrics in the background."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial

import safetensors.torch

from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.spec import Tables
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import EpochPosition
from kgdist.runs.history import History
from kgdist.runs.run import Run
from kgdist.storage import Folder, scratch_folder
from kgdist.storage.lease import Lease

BUFFER_BYTES = 1 << 26  # of files that wait in memory for their turn
WRITERS = 4


@contextmanager
def open_saver(run: Run, lease: Lease, world: ProcessGroup, serial: int) -> Iterator["Saver"]:
    """A saver whose checkpoints follow the one numbered `serial`. Leaving the block waits for its writes."""
    with ExitStack() as stack:
        spill = None if run.folder.is_local else stack.enter_context(scratch_folder(run.config.memory.spill_dir))
        writers, publisher = ThreadPoolExecutor(WRITERS), ThreadPoolExecutor(1)
        for pool in (writers, publisher):
            stack.callback(pool.shutdown, cancel_futures=True)
        saver = Saver(run, lease, world, serial, spill, writers, publisher)
        yield saver
        saver.finish()


class Saver:
    """Each worker writes its own files. Once all have, the leader's publisher writes the manifest and tidies up.

    All workers call its methods together.
    """

    def __init__(
        self,
        run: Run,
        lease: Lease,
        world: ProcessGroup,
        serial: int,
        spill: Folder | None,
        writers: ThreadPoolExecutor,
        publisher: ThreadPoolExecutor,
    ) -> None:
        self.serial = serial  # of the latest checkpoint
        self._run, self._lease, self._world = run, lease, world
        self._spill, self._writers, self._publisher = spill, writers, publisher
        self._writes: list[Future[None]] = []
        self._publications: list[Future[None]] = []
        self._checksums: dict[str, int] = {}
        self._publish: Callable[[dict[str, int]], None] | None = None  # while a checkpoint lacks its manifest
        self._unrecorded: History | None = None
        self._saved_at = time.monotonic()

    def save(
        self,
        name: str,
        files: Iterable[tuple[str, Tables]],
        history: History,
        chosen: str | None = None,
        position: EpochPosition | None = None,
    ) -> None:
        """Returns once this worker's tables are copied."""
        self.finish()
        folder, self._checksums = self._run.checkpoints / name, {}
        waiting: dict[Future[None], int] = {}
        with self._world.phase("saving"):
            for file, tables in files:
                content = safetensors.torch.save(tables)
                self._checksums[file] = zlib.crc32(content)
                if sum(size for write, size in waiting.items() if not write.done()) < BUFFER_BYTES:
                    waiting[self._writers.submit(self._write, folder, file, content)] = len(content)
                elif self._spill is None:
                    self._write(folder, file, content)
                else:
                    self._spill.write(file, content)
                    waiting[self._writers.submit(self._write, folder, file, None)] = 0
        self.serial, self._writes, self._saved_at = self.serial + 1, list(waiting), time.monotonic()
        self._publish = partial(
            checkpoint.publish, folder, serial=self.serial, history=list(history), chosen=chosen, position=position
        )

    def record(self, history: History) -> None:
        """Write the metrics, though not ahead of a checkpoint that is under way."""
        self._unrecorded = list(history)
        self.poll()

    def poll(self) -> bool:
        """Take the next step with what is under way. Returns whether the clock calls for a checkpoint."""
        self._writes, self._publications = _unfinished(self._writes), _unfinished(self._publications)
        with self._world.phase("saving"):
            is_written, is_due = self._world.reduce_on_leader(None if self._writes else self._checksums, self._advance)
        if is_written:
            self._publish, self._checksums = None, {}
        return is_due

    def finish(self) -> None:
        """Wait until all that was handed in is stored."""
        with self._world.phase("saving"):
            wait(self._writes)
            self.poll()
            self._world.run_on_leader(lambda: _unfinished(list(wait(self._publications).done)))

    def _advance(self, checksums: list[dict[str, int] | None]) -> tuple[bool, bool]:
        if None in checksums:
            return False, False
        if self._publish:
            merged = {file: crc for own in checksums for file, crc in (own or {}).items()}
            self._assign(partial(self._publish, merged), self._run.tidy)
        if self._unrecorded is not None:
            self._assign(partial(self._run.record, self._unrecorded))
            self._unrecorded = None
        return True, time.monotonic() - self._saved_at > 60 * self._run.config.checkpoint.minutes

    def _assign(self, *tasks: Callable[[], None]) -> None:
        def work() -> None:
            for task in tasks:
                self._lease.check()
                task()

        self._publications.append(self._publisher.submit(work))

    def _write(self, folder: Folder, file: str, content: bytes | None) -> None:
        if content is None:
            assert self._spill is not None
            content = self._spill.read(file)
            self._spill.remove_file(file)
        self._lease.check()
        folder.write(file, content)


def _unfinished(futures: list[Future[None]]) -> list[Future[None]]:
    """Raises the error of any that has failed."""
    return [future for future in futures if not future.done() or future.result()]
