"""Folders on a local disk or at any fsspec URL."""

import json
import os
import posixpath
import secrets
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
from fsspec.implementations.local import LocalFileSystem

from kgdist.errors import Damaged, KgdistError
from kgdist.storage import remote
from kgdist.storage.locations import WEB_SCHEMES, Location, Url, explain, masked, parse_chain

REMOVERS = 8
_LITTER = ("Thumbs.db", "desktop.ini", "lost+found", "__MACOSX")


def resolve(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the path within it."""
    url, *inner = parse_chain(location)
    if not inner and url.scheme in ("", "file", "local"):
        return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(url.path if url.scheme else str(url)))  # noqa: PTH100, PTH111
    if url.scheme == "hdfs":
        raise KgdistError(f"Cannot open {masked(location)}: hdfs:// is not supported. Use a path, s3:// or gs://.")
    options = {"use_listings_cache": False, **remote.client_options(url.scheme)}
    try:
        if inner:
            return fsspec.url_to_fs(os.fspath(location), **options)
        kind = fsspec.get_filesystem_class(url.scheme)  # `url_to_fs` would split a name at ::
        fs, path = kind(**kind._get_kwargs_from_urls(str(url)), **options), kind._strip_protocol(str(url))
    except Exception as error:  # each file system has errors of its own
        raise KgdistError(f"Cannot open {masked(location)}: {explain(error, location)}") from None
    if url.scheme in WEB_SCHEMES:
        return remote.WebFileSystem(fs, remote.WEB_RETRY_SECONDS), path
    return remote.RetryingFileSystem(fs, remote.RETRY_SECONDS) if fs.async_impl else fs, path


def manifest_bytes(version: int, content: dict[str, Any]) -> bytes:
    """The JSON of a file that states its format."""
    return json.dumps({"format": version, **content}, indent=1).encode() + b"\n"


def is_litter(name: str) -> bool:
    """Whether a name is hidden, or one that systems leave in any folder. Such files are neither read nor removed."""
    return name.startswith(".") or name in _LITTER


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Put the file's name to whatever goes wrong while it is read."""
    try:
        yield
    except FileNotFoundError:
        raise KgdistError(f"{masked(location)} does not exist.") from None
    except (OSError, EOFError, pa.ArrowInvalid) as error:
        raise KgdistError(f"Cannot read {masked(location)}: {explain(error, location)}") from None


@contextmanager
def writing(location: Location) -> Iterator[None]:
    """Put the file's name to whatever goes wrong while it is written."""
    if parse_chain(location)[-1].scheme in WEB_SCHEMES:
        raise KgdistError(f"Cannot write {masked(location)}: a web server can only be read.")
    try:
        yield
    except OSError as error:
        raise KgdistError(f"Cannot write {masked(location)}: {explain(error, location)}") from None


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator["Folder"]:
    """A local folder that goes away afterwards, by default under TMPDIR."""
    with writing(parent or tempfile.gettempdir()):
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix="kgdist-", dir=parent, ignore_cleanup_errors=True)
    with temporary as folder:
        yield Folder(folder)


class Folder:
    """The files under one root, by relative name. As text it is its location, with secrets masked."""

    def __init__(self, location: Location) -> None:
        self.fs, self.root = resolve(location)
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self.url = self.root if self.is_local else os.fspath(location).rstrip("/")

    def __str__(self) -> str:
        return masked(self.url)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.url_of(name))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.url,)

    def url_of(self, name: str) -> str:
        """A file's location, with any secrets."""
        outer, *inner = parse_chain(self.url)
        return "::".join(map(str, [outer / name, *inner]))

    def path(self, name: str) -> str:
        """A file's path within `fs`."""
        if isinstance(self.fs, remote.WebFileSystem):
            return str(Url.parse(self.root) / name)
        return posixpath.join(self.root, name)

    def has(self, name: str) -> bool:
        """Whether a file or a subfolder exists."""
        with reading(self.url_of(name)):
            return self.fs.exists(self.path(name))

    def exists(self) -> bool:
        """Whether the folder itself exists."""
        with reading(self.url):
            return self.fs.exists(self.root)

    def is_link(self, name: str) -> bool:
        """Whether an entry is a symbolic link."""
        return self.is_local and Path(self.path(name)).is_symlink()

    def names(self) -> list[str]:
        """What the folder holds; nothing if it does not exist."""
        with reading(self.url):
            try:
                paths = [path.rstrip("/") for path in self.fs.ls(self.root, detail=False)]
            except FileNotFoundError:
                return []
            if paths == [self.root] and self.fs.isfile(self.root):
                raise KgdistError(f"{self} is a file, and a folder is needed.")
        return sorted(posixpath.basename(path) for path in paths if path != self.root)

    def read(self, name: str) -> bytes:
        """A file's bytes."""
        with reading(self.url_of(name)):
            return self.fs.cat_file(self.path(name))

    def read_if_there(self, name: str) -> bytes | None:
        """A file's bytes, or None if it does not exist."""
        with reading(self.url_of(name)), suppress(FileNotFoundError):
            return self.fs.cat_file(self.path(name))
        return None

    def size(self, name: str) -> int:
        """A file's size in bytes."""
        with reading(self.url_of(name)):
            return self.fs.size(self.path(name))

    def read_manifest(self, name: str, newest: int, *keys: str) -> dict[str, Any]:
        """A JSON file that states its format, from 1 to `newest`, and has those keys."""
        try:
            manifest = json.loads(self.read(name))
            is_known = 1 <= manifest["format"] <= newest
            if is_known and (missing := set(keys) - manifest.keys()):
                raise ValueError(f"it has no {min(missing)}")
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{self}/{name} is damaged, or is not kgdist's: {error}.") from error
        if not is_known:
            raise KgdistError(
                f"{self}/{name} has format {manifest['format']}, and this kgdist reads up to format {newest}. "
                "Upgrade kgdist."
            )
        return manifest

    @contextmanager
    def parquet(self, name: str, size: int | None = None, **options: Any) -> Iterator[pq.ParquetFile]:
        """Read by range. Knowing the file's `size` saves a request."""
        with reading(self.url_of(name)), self.fs.open(self.path(name), "rb", cache_type="none", size=size) as file:
            yield pq.ParquetFile(
                file, **{"pre_buffer": not self.is_local, "page_checksum_verification": True} | options
            )

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write, which can be read back. It reaches object storage only once it is complete."""
        with writing(self.url_of(name)):
            if self.is_local:
                with Path(self._prepared(name)).open("w+b") as file:
                    yield file
            else:
                with tempfile.NamedTemporaryFile(prefix="kgdist-") as temporary:
                    yield temporary.file
                    temporary.flush()
                    self.fs.put_file(temporary.name, self._prepared(name))

    def write(self, name: str, content: bytes) -> None:
        """Write a whole file."""
        with writing(self.url_of(name)):
            self.fs.pipe_file(self._prepared(name), content)

    def claim(self, name: str, content: bytes) -> bool:
        """Create a file unless it exists. Of several processes that try with different content, one succeeds."""
        try:
            with writing(self.url_of(name)):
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

    def publish(self, name: str, content: bytes) -> None:
        """Write a file that readers see whole or not at all."""
        if self.is_local:
            partial = posixpath.join(posixpath.dirname(name), f".kgdist-{secrets.token_hex(8)}")
            try:
                self.write(partial, content)
                self.move(partial, name)
            finally:
                self.remove_file(partial)
        else:
            self.write(name, content)  # an object appears when it is complete

    def publish_manifest(self, name: str, version: int, content: dict[str, Any]) -> None:
        """Publish a JSON file that states its format."""
        self.publish(name, manifest_bytes(version, content))

    def copy_to(self, target: "Folder", name: str) -> None:
        """Copy a file to another folder, which may be on another file system."""
        with reading(self.url_of(name)):
            source = self.fs.open(self.path(name), "rb")
        with source, target.create(name) as copy:
            shutil.copyfileobj(source, copy, 1 << 24)

    def move(self, name: str, new_name: str) -> None:
        """Rename a file. Readers see the old or the new content under `new_name`, and never a part."""
        with writing(self.url_of(new_name)):
            if self.is_local:
                Path(self.path(name)).replace(self._prepared(new_name))
            else:
                self.fs.cp_file(self.path(name), self._prepared(new_name))
                self.remove_file(name)

    def remove_file(self, name: str) -> None:
        """Remove a file, if it exists."""
        with writing(self.url_of(name)), suppress(FileNotFoundError):
            self.fs.rm_file(self.path(name))

    def remove_files(self, names: list[str]) -> None:
        """Remove several files, side by side in object storage."""
        with ThreadPoolExecutor(1 if self.is_local else REMOVERS) as pool:
            list(pool.map(self.remove_file, names))

    def remove_if_empty(self, name: str = "") -> None:
        """Remove a folder that holds nothing. Some object stores keep those, too."""
        with suppress(OSError, KgdistError):
            if self.is_local:
                Path(self.path(name)).rmdir()
            elif name and not self.fs.find(self.path(name)):
                self.remove_file(name)

    def remove_tree(self, name: str) -> None:
        """Remove a folder of kgdist's own, with all that it holds."""
        # File by file: `rm` would read brackets and stars in the root as a pattern.
        with writing(self.url_of(name)), suppress(FileNotFoundError):
            if self.is_local:
                shutil.rmtree(self.path(name))
            else:
                with ThreadPoolExecutor(REMOVERS) as pool:
                    list(pool.map(self.fs.rm_file, self.fs.find(self.path(name))))
                self.remove_if_empty(name)
