"""Finds the files that a path, a folder or a glob names, and which split each belongs to."""

import operator
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import IO, Any, TypeGuard
from urllib.parse import unquote

import fsspec

from kgdist.errors import KgdistError
from kgdist.storage import Folder, Location, masked, reading, resolve, scratch_folder
from kgdist.storage.folder import is_litter
from kgdist.storage.locations import Url
from kgdist.storage.remote import WebFileSystem

BLOCK_BYTES = 1 << 23  # of a request to object storage
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FALSE_WORDS = {"neg", "negs", "negative", "negatives", "false", "corrupted"}
_PLAIN_WORDS = {*SPLIT_WORDS, "edge", "edges", "triples", "triplets", "samples", "examples", "facts", "hard", "part"}
_ARCHIVE = r"\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst))$"
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/version-hint.text": "Iceberg"}


@dataclass(frozen=True)
class File:
    """A file to read. Messages call it by its `name`, which has no secrets."""

    fs: fsspec.AbstractFileSystem
    path: str
    download: str | None = None  # a local copy to read in its place
    shown: str | None = None  # its name, if it was unpacked from an archive

    @property
    def name(self) -> str:
        """Its path, or its masked URL."""
        if self.shown:
            return self.shown
        return self.path if "file" in self.fs.protocol else masked(self.fs.unstrip_protocol(self.path))

    @property
    def base_name(self) -> str:
        """Its name within its folder, without a URL's query."""
        return posixpath.basename(Url.parse(self.path).path)

    def constants(self) -> dict[str, str]:
        """The columns that its folders give, as Hive and Spark write them: relation=treats/part-0.parquet."""
        folders = re.findall(r"(?<=/)(\w+)=([^/]*)(?=/)", Url.parse(self.path).path)
        return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in folders}

    def is_named_as_false(self) -> bool:
        """As valid_negatives.txt is, and negative_regulation.tsv is not."""
        words = set(_words(self.base_name.partition(".")[0]))
        return bool(words & FALSE_WORDS) and words <= FALSE_WORDS | _PLAIN_WORDS

    def beside(self, base_name: str) -> File:
        """Another file in the same folder."""
        url = Url.parse(self.path)
        return File(self.fs, str(url._replace(path=posixpath.join(posixpath.dirname(url.path), base_name))))

    @contextmanager
    def open(self, compression: str | None = None) -> Iterator[IO[bytes]]:
        """Its bytes as a stream, decompressed if `compression` names a way."""
        fs, path = (fsspec.filesystem("file"), self.download) if self.download else (self.fs, self.path)
        with reading(self.name), fs.open(path, "rb", block_size=BLOCK_BYTES, compression=compression) as stream:
            yield stream

    def start(self, size: int) -> bytes:
        """Its first bytes."""
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def fetched(self) -> Iterator[File]:
        """The same file, fit to be read several times. One on the web is downloaded under TMPDIR, by one request."""
        if not isinstance(self.fs, WebFileSystem):
            yield self
            return
        with scratch_folder() as scratch:
            with reading(self.name):
                self.fs.get_file(self.path, scratch.path("download"))
            yield replace(self, download=scratch.path("download"))


@dataclass(frozen=True)
class Files:
    """The files of one source, in order, and how messages name that source."""

    name: str
    members: list[File]


def is_location(source: Any) -> TypeGuard[Location]:
    """Whether a source is a path or URL, and not a table."""
    return isinstance(source, str | os.PathLike)


def list_files(source: Location) -> Files:
    """The files that a path names. Markers and hidden files in a folder, such as _SUCCESS, are left out."""
    fs, root = resolve(source)
    with reading(source):
        if fs.isfile(root):
            return Files(masked(source), [File(fs, root)])
        if isinstance(fs, WebFileSystem):  # a glob is matched against the links of an index page
            matches = paths = fs.glob(root) if "*" in Url.parse(root).path else []
        else:
            matches = [root] if fs.isdir(root) else fs.glob(root)
            top = root if fs.isdir(root) else posixpath.dirname(re.split(r"[*?[]", root)[0])
            paths = [path for match in matches for path in fs.find(match) if not _is_passed_over(path, top)]
            for log in (log for log in _LOGS if matches and fs.exists(f"{top}/{log}")):
                raise KgdistError(
                    f"{masked(source)} is a {_LOGS[log]} table ({log}), whose files also hold rows that were removed. "
                    "Write its current rows to plain Parquet, or pass them to kgdist.import_triples as a table."
                )
    if not paths:
        raise KgdistError(f"{masked(source)} {'holds no files' if matches else 'does not exist'}.")
    return Files(masked(source), [File(fs, path) for path in sorted(set(paths))])


@contextmanager
def unpacked(files: Files) -> Iterator[Files]:
    """With the files of each archive in its place. They are unpacked under TMPDIR."""
    with ExitStack() as stack:
        members = []
        for file in files.members:
            if file.shown or not (kind := re.search(_ARCHIVE, file.base_name.lower())):
                members.append(file)
                continue
            folder = Path(stack.enter_context(scratch_folder()).root)
            try:
                with file.fetched() as fetched, fetched.open() as stream:
                    if kind[1] == "zip":
                        zipfile.ZipFile(stream).extractall(folder)
                    else:
                        tarfile.open(fileobj=stream, mode="r|*").extractall(folder, filter="data")  # noqa: SIM115
            except (tarfile.TarError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                raise KgdistError(f"Cannot unpack {file.name}: {error}") from error
            inside = list_files(folder).members if any(folder.iterdir()) else []
            members += [replace(own, shown=f"{file.name}/{Path(own.path).relative_to(folder)}") for own in inside]
        yield Files(files.name, members)


def _is_passed_over(path: str, folder: str) -> bool:
    names = posixpath.relpath(path, folder).split("/") if folder else path.split("/")
    is_note = re.fullmatch(r"(readme|licen[cs]e)(\.\w+)?", names[-1].lower())
    return bool(is_note) or any(is_litter(name) or (name.startswith("_") and "=" not in name) for name in names)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def group_by_split(files: Files) -> dict[str, Files]:
    """The files of each split, if their names or subfolders tell them apart. Otherwise the result is empty.

    A word that all paths share, as in test-graph/a.tsv and test-graph/b.tsv, tells nothing.
    """
    paths = [Url.parse(file.shown or file.path).path.lstrip("/") for file in files.members]
    root, column = posixpath.commonpath(paths or [""]), r"(?<![^/])(?!(split|set|subset|fold)=)\w+=[^/]*/"
    words = [Counter(_words(re.sub(column, "", path[len(root) :]))) for path in paths]
    shared = reduce(operator.and_, words or [Counter()])
    splits = [{SPLIT_WORDS[word] for word in own - shared if word in SPLIT_WORDS} for own in words]
    if set().union(*splits) <= {"train"} or any(file.base_name.endswith("2id.txt") for file in files.members):
        return {}
    groups: dict[str, Files] = {}
    for file, own in zip(files.members, splits, strict=True):
        if len(own) != 1:
            named = next(other for other, theirs in zip(files.members, splits, strict=True) if theirs - {"train"})
            raise KgdistError(
                f"{files.name} holds held-out triples, going by the name of {named.name}, and it is not clear which "
                f"split {file.name} belongs to. Name the files with --train, --valid and --test, or rename them."
            )
        groups.setdefault(own.pop(), Files(files.name, [])).members.append(file)
    return groups


def require_outside(folder: Folder, *sources: Any) -> None:
    """Refuse to write into a folder that holds one of the command's own inputs."""
    for file in (file for source in sources if is_location(source) for file in list_files(source).members):
        if folder.is_local:
            is_inside = Path(file.path).resolve().is_relative_to(Path(folder.root).resolve())
        else:
            is_inside = file.name.startswith(masked(folder.fs.unstrip_protocol(folder.root)) + "/")
        if is_inside:
            raise KgdistError(f"{folder} holds the input {file.name}. Give --out another folder.")
