"""How commands write their results. kgdist replaces only what it provably wrote, and an output appears whole.

A folder's files are written under `.kgdist/staging` in it, and moved into place once all are complete. The proof
is `.kgdist/receipt.json`, which has their checksums. A web page carries its own checksum, in its last line.
"""

import hashlib
import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO

from kgdist.errors import KgdistError
from kgdist.storage import lease
from kgdist.storage.folder import Folder, is_litter, reading, writing
from kgdist.storage.locations import Location, parse_chain

PRIVATE = ".kgdist"
STAGING, RECEIPT, LOCKS = f"{PRIVATE}/staging", f"{PRIVATE}/receipt.json", f"{PRIVATE}/locks"
MOVERS = 8

type Receipt = dict[str, list[str]]  # the checksums that each file may have: two while it is being replaced


def occupied(folder: Folder, name: str) -> KgdistError:
    """The error for an output folder that holds `name`, which must not be lost."""
    return KgdistError(
        f"{folder} holds other files, such as {name!r}, that this command did not write or that have changed since. "
        "Give --out a new or empty folder."
    )


class OutputFolder:
    """The folder that a command writes.

    `command` names the writer, since one command does not replace another's files. `last` is the file that tells
    readers that the others are there. `recognise` may vouch for the files of a release that left no receipts.
    """

    def __init__(
        self, location: Location, command: str, last: str, recognise: Callable[[Folder], list[str]] = lambda _: []
    ) -> None:
        self.folder, self._command, self._last, self._recognise = Folder(location), command, last, recognise
        self._written: Receipt = {}

    def check(self) -> Receipt:
        """Refuse a folder that holds anything but this command's unchanged files. Returns those."""
        folder = self.folder
        held = [name for name in folder.names() if not is_litter(name)]
        receipt = self._receipt() if held else {}
        for name in sorted(set(held) - {name.partition("/")[0] for name in receipt}):
            raise occupied(folder, name)
        present = {name: sums for name, sums in receipt.items() if folder.has(name) or folder.is_link(name)}
        for name, checksums in present.items():
            if folder.is_link(name) or self._checksum(name) not in checksums:
                raise occupied(folder, name)
        return present

    @contextmanager
    def replacing(self, keep_receipt: bool = True) -> Iterator[None]:
        """The files that the block makes with `create` replace the folder's, if the block ends without an error."""
        folder, is_new = self.folder, not self.folder.exists()
        if not is_new and not folder.has(PRIVATE):
            self.check()  # before even a lock is put into a stranger's folder
        try:
            with writing(folder.url), lease.hold(folder, LOCKS) as held:
                old = self.check()
                try:
                    yield
                    held.check()
                    # Signals reach the main thread only, and the pool waits for its task. So Ctrl-C cannot cut in.
                    with ThreadPoolExecutor(1) as pool:
                        pool.submit(self._commit, old, keep_receipt).result()
                finally:
                    with suppress(KgdistError):
                        held.check()
                        folder.remove_tree(STAGING)
        finally:
            folder.remove_if_empty(PRIVATE)
            if is_new:
                folder.remove_if_empty()

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write, within `replacing`."""
        with self.folder.create(f"{STAGING}/{name}") as file:
            yield file
            file.seek(0)
            self._written[name] = [_digest(file)]

    def write(self, name: str, content: bytes) -> None:
        """Write a whole file, within `replacing`."""
        with self.create(name) as file:
            file.write(content)

    def _commit(self, old: Receipt, keep_receipt: bool) -> None:
        """If the process is killed here, `last` is missing, and the receipt lets the command be repeated."""
        folder, new = self.folder, self._written
        self._write_receipt({name: old.get(name, []) + new.get(name, []) for name in old | new})
        for name in (self._last, *old.keys() - new.keys()):
            folder.remove_file(name)
        with ThreadPoolExecutor(MOVERS) as pool:
            list(pool.map(lambda name: folder.move(f"{STAGING}/{name}", name), new.keys() - {self._last}))
        folder.move(f"{STAGING}/{self._last}", self._last)
        if keep_receipt:
            self._write_receipt(new)
        else:
            folder.remove_file(RECEIPT)

    def _write_receipt(self, files: Receipt) -> None:
        self.folder.publish_manifest(RECEIPT, 1, {"command": self._command, "sha256": files})

    def _receipt(self) -> Receipt:
        if not self.folder.has(RECEIPT):
            return {name: [self._checksum(name)] for name in self._recognise(self.folder)}
        receipt = self.folder.read_manifest(RECEIPT, 1, "command", "sha256")
        files = receipt["sha256"] if receipt["command"] == self._command else {}
        return {name: sums for name, sums in files.items() if not (posixpath.isabs(name) or ".." in name)}

    def _checksum(self, name: str) -> str:
        with reading(self.folder.url_of(name)), self.folder.fs.open(self.folder.path(name), "rb") as file:
            return _digest(file)


def split_file(location: Location, endings: tuple[str, ...]) -> tuple[Folder, str]:
    """The folder and the name of a file to write, which must have one of the endings."""
    url = parse_chain((target := Folder(location)).url)[0]
    parent, _, name = url.path.rpartition("/")
    if not name.lower().endswith(endings):
        raise KgdistError(f"--out must name a file that ends in {' or '.join(endings)}, and is {target}.")
    return Folder(str(url._replace(path=parent or "/"))), name


class OutputPage:
    """The HTML file that a command writes."""

    def __init__(self, location: Location) -> None:
        self._target = Folder(location)
        self._folder, self._name = split_file(location, (".html", ".htm"))
        self._check()

    def __str__(self) -> str:
        return str(self._target)

    def write(self, page: bytes) -> None:
        """Replace the file with a page."""
        self._check()
        self._folder.publish(self._name, page + _signature(page))

    def _check(self) -> None:
        old = self._folder.read_if_there(self._name)
        length = len(_signature(b""))
        is_foreign = old is not None and old[-length:] != _signature(old[:-length])
        if is_foreign or self._folder.is_link(self._name):
            raise KgdistError(
                f"{self} is a link, or a page that kgdist did not write or that has changed since. "
                "Remove it, or give --out another name."
            )


def _signature(page: bytes) -> bytes:
    return f"\n<!-- Written by kgdist. SHA-256: {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _digest(file: IO[bytes]) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
