"""Folders on a local disk or at any fsspec URL."""

import json
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.errors import Damaged, KgdistError, without_secrets
from kgdist.remote import Patient, client_options

Location = str | os.PathLike[str]

PARTIAL = ".partial"
REMOVERS = 8


def resolve(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the path within it."""
    try:
        url = os.fspath(location)
        fs, path = fsspec.url_to_fs(url, use_listings_cache=False, **client_options(url))
    except (ImportError, ValueError) as error:
        raise KgdistError(f"Cannot open {location}: {error}") from error
    is_object_storage = fs.async_impl and "http" not in fs.protocol  # a web server may not serve ranges
    return Patient(fs) if is_object_storage else fs, path


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put the file's name to whatever goes wrong while it is read."""
    try:
        yield
    except FileNotFoundError as error:
        raise KgdistError(f"{name} does not exist.") from error
    except (OSError, EOFError, pa.ArrowInvalid) as error:
        raise KgdistError(f"Cannot read {name}: {error}") from error


@contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KgdistError(f"Cannot write {name}: {error}") from error


class Folder:
    """The files under one root, by relative name."""

    def __init__(self, location: Location) -> None:
        self.fs, self.root = resolve(location)
        self.is_local = "file" in self.fs.protocol
        self.url = self.root if self.is_local else os.fspath(location).rstrip("/")

    def __str__(self) -> str:
        return without_secrets(self.url)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.url,)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def has(self, name: str) -> bool:
        return self.fs.exists(self.path(name))

    def names(self) -> list[str]:
        """What the folder holds; nothing if it does not exist."""
        with reading(str(self)):
            try:
                paths = [path.rstrip("/") for path in self.fs.ls(self.root, detail=False)]
            except FileNotFoundError:
                return []
            if paths == [self.root] and self.fs.isfile(self.root):
                raise KgdistError(f"{self} is a file, and a folder is needed.")
        return sorted(posixpath.basename(path) for path in paths if path != self.root)

    def read(self, name: str) -> bytes:
        with reading(f"{self}/{name}"):
            return self.fs.cat_file(self.path(name))

    def read_if_there(self, name: str) -> bytes | None:
        with reading(f"{self}/{name}"), suppress(FileNotFoundError):
            return self.fs.cat_file(self.path(name))
        return None

    def size(self, name: str) -> int:
        with reading(f"{self}/{name}"):
            return self.fs.size(self.path(name))

    def read_manifest(self, name: str, newest: int) -> dict[str, Any]:
        """A JSON file that states its format, from 1 to `newest`."""
        try:
            manifest = json.loads(self.read(name))
            is_known = 1 <= manifest["format"] <= newest
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{self}/{name} is damaged: {error}.") from error
        if not is_known:
            raise KgdistError(
                f"{self}/{name} has format {manifest['format']}, and this kgdist reads up to format {newest}. "
                "Upgrade kgdist."
            )
        return manifest

    @contextmanager
    def parquet(self, name: str, size: int | None = None, **options: Any) -> Iterator[pq.ParquetFile]:
        """Read by range. Knowing the file's `size` saves a request."""
        with reading(f"{self}/{name}"), self.fs.open(self.path(name), "rb", cache_type="none", size=size) as file:
            yield pq.ParquetFile(
                file, **{"pre_buffer": not self.is_local, "page_checksum_verification": True} | options
            )

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write. It reaches object storage only once it is complete."""
        with writing(f"{self}/{name}"):
            if isinstance(self.fs, Patient):
                with tempfile.NamedTemporaryFile(prefix="kgdist-") as file:
                    yield file
                    file.flush()
                    self.fs.put_file(file.name, self.path(name))
            else:
                with self.fs.open(self._prepared(name), "wb") as file:
                    yield file

    def write(self, name: str, content: bytes) -> None:
        with writing(f"{self}/{name}"):
            self.fs.pipe_file(self._prepared(name), content)

    def claim(self, name: str, content: bytes) -> bool:
        """Create a file unless it exists. Of several processes that try with different content, one succeeds."""
        try:
            with writing(f"{self}/{name}"):
                if self.is_local:
                    with Path(self._prepared(name)).open("xb") as file:
                        file.write(content)
                else:
                    self.fs.pipe_file(self._prepared(name), content, mode="create")
        except KgdistError:  # servers differ in how they tell the loser
            if (found := self.read_if_there(name)) is None:
                raise
            if self.is_local and not found:  # ours, on a full disk, or a rival's that is still being written
                raise
            return found == content
        return True

    def _prepared(self, name: str) -> str:
        self.fs.makedirs(posixpath.dirname(self.path(name)), exist_ok=True)
        return self.path(name)

    def publish(self, name: str, text: str) -> None:
        """Write a file that readers see whole or not at all."""
        if self.is_local:
            self.write(name + PARTIAL, text.encode())
            Path(self.path(name + PARTIAL)).replace(self.path(name))
        else:
            self.write(name, text.encode())  # an object appears when it is complete

    def publish_manifest(self, name: str, version: int, content: dict[str, Any]) -> None:
        self.publish(name, json.dumps({"format": version, **content}, indent=1) + "\n")

    def copy_to(self, target: "Folder", name: str) -> None:
        with reading(f"{self}/{name}"):
            source = self.fs.open(self.path(name), "rb")
        with source, target.create(name) as copy:
            shutil.copyfileobj(source, copy, 1 << 24)

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all that it holds."""
        path = self.path(name)
        # File by file: `rm` would read brackets and stars in the root as a pattern.
        with writing(f"{self}/{name}"), suppress(FileNotFoundError):
            if self.is_local and Path(path).is_dir():
                shutil.rmtree(path)
            else:
                with ThreadPoolExecutor(REMOVERS) as pool:
                    list(pool.map(self.fs.rm_file, self.fs.find(path)))
                self.fs.rm_file(path)  # some servers keep an empty folder
