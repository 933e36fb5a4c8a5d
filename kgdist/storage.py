"""Folders on a local disk or at any fsspec URL."""

import json
import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.errors import KgdistError

Location = str | os.PathLike[str]

PARTIAL = ".partial"


def resolve(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the path within it."""
    try:
        return fsspec.url_to_fs(os.fspath(location), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise KgdistError(f"Cannot open {location}: {error}") from error


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put the file's name to whatever goes wrong while it is read."""
    try:
        yield
    except FileNotFoundError as error:
        raise KgdistError(f"{name} does not exist.") from error
    except (OSError, EOFError, pa.ArrowInvalid, json.JSONDecodeError) as error:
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
        return self.url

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
        if self.fs.isfile(self.root):
            raise KgdistError(f"{self} is a file, and a folder is needed.")
        paths = self.fs.ls(self.root, detail=False) if self.fs.exists(self.root) else []
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def read(self, name: str) -> bytes:
        with reading(f"{self}/{name}"):
            return self.fs.cat_file(self.path(name))

    def read_manifest(self, name: str, version: int) -> dict[str, Any]:
        """A JSON file that states its format, which must be `version`."""
        with reading(f"{self}/{name}"):
            manifest = json.loads(self.read(name))
        if manifest.get("format") != version:
            raise KgdistError(
                f"{self}/{name} has format {manifest.get('format')}, and this kgdist reads format {version}. "
                "Upgrade kgdist."
            )
        return manifest

    @contextmanager
    def parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        with reading(f"{self}/{name}"), self.fs.open(self.path(name), "rb", cache_type="none") as file:
            yield pq.ParquetFile(file, pre_buffer=True, page_checksum_verification=True)

    def create(self, name: str) -> IO[bytes]:
        self.fs.makedirs(posixpath.dirname(self.path(name)), exist_ok=True)
        return self.fs.open(self.path(name), "wb")

    def write(self, name: str, content: bytes) -> None:
        with writing(f"{self}/{name}"), self.create(name) as file:
            file.write(content)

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
        with source, writing(f"{target}/{name}"), target.create(name) as copy:
            shutil.copyfileobj(source, copy, 1 << 24)

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all that it holds."""
        path = self.path(name)
        # File by file: `rm` would read brackets and stars in the root as a pattern.
        for file in self.fs.find(path):
            self.fs.rm_file(file)
        if self.is_local:
            for folder in sorted(self.fs.find(path, withdirs=True), reverse=True):
                self.fs.rmdir(folder)
