"""Downloads the standard benchmark graphs, checks them and keeps them in a cache."""

import hashlib
import logging
import os
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kgdist.data.dataset import SPLITS
from kgdist.errors import KgdistError, unknown
from kgdist.importing.files import File
from kgdist.storage import Folder, resolve
from kgdist.storage.locations import masked

logger = logging.getLogger(__name__)


class Benchmark(NamedTuple):
    """Who made a standard graph, where it is, and its checksums."""

    credit: str
    url: str
    md5: str  # of train, valid and test, with LF line ends


_MANNHEIM = "https://web.informatik.uni-mannheim.de/pi1/kge-datasets"
BENCHMARKS = {
    "wn18": Benchmark(
        "Bordes et al. 2014; WordNet 3.0",
        f"{_MANNHEIM}/wn18.tar.gz",
        "7d68324d293837ac165c3441a6c8b0eb f4f66fec0ca83b5ebe7ad7003404e61d b035247a8916c7ec3443fa949e1ff02c",
    ),
    "wn18rr": Benchmark(
        "Dettmers et al. 2018; WordNet 3.0",
        "https://github.com/TimDettmers/ConvE/raw/master/WN18RR.tar.gz",
        "35e81af3ae233327c52a87f23b30ad3c 74a2ee9eca9a8d31f1a7d4d95b5e0887 2b45ba1ba436b9d4ff27f1d3511224c9",
    ),
    "wn11": Benchmark(
        "Socher et al. 2013; WordNet 3.0",
        "https://ndownloader.figshare.com/files/66192215",
        "2429c672c89e33ad4fa8e1a3ade416e4 87bf86e225e79294a2524089614b96aa 24113b464f8042c339e3e6833c1cebdf",
    ),
    "fb15k": Benchmark(
        "Bordes et al. 2013; Freebase",
        f"{_MANNHEIM}/fb15k.tar.gz",
        "5a87195e68d7797af00e137a7f6929f2 275835062bb86a86477a3c402d20b814 71098693b0efcfb8ac6cd61cf3a3b505",
    ),
    "fb15k-237": Benchmark(
        "Toutanova and Chen 2015; Freebase",
        "https://download.microsoft.com/download/8/7/0/8700516A-AB3D-4850-B4BB-805C515AECE1/FB15K-237.2.zip",
        "eee9ad2aa047afd9ab3ce1dd99b2228a a86f7f17b3a54f01e243536951288a7b 63b97dd5a08fff19fdf17f6ad37fecb2",
    ),
    "fb13": Benchmark(
        "Socher et al. 2013; Freebase",
        "https://ndownloader.figshare.com/files/66192218",
        "9099ebcd85ab3ce723cfaaf34f74dceb c4ef7b244baa436a97c2a5e57d4ba7ed f9af2eac7c5a86996c909bdffd295528",
    ),
}


def fetch_benchmark(name: str) -> dict[str, str]:
    """The path of each split's file. KGDIST_MIRROR names a server to ask for /<name> in place of the maker's."""
    name = name.lower()
    if name not in BENCHMARKS:
        raise KgdistError(f"{unknown('benchmark', name, BENCHMARKS)} A file of your own goes after --train.")
    benchmark = BENCHMARKS[name]
    cache = Folder(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kgdist", name))
    files = {checksum: f"{split}.tsv" for split, checksum in zip(SPLITS, benchmark.md5.split(), strict=True)}
    missing = {md5: file for md5, file in files.items() if not cache.has(file) or _md5(cache.read(file)) != md5}
    if missing:
        url = f"{mirror.rstrip('/')}/{name}" if (mirror := os.environ.get("KGDIST_MIRROR")) else benchmark.url
        logger.info("Downloading %s (%s) into %s", name, benchmark.credit, cache)
        # Files are known by their content, since the archives name and nest them differently.
        for content in _download(url):
            if file := missing.pop(_md5(content := content.replace(b"\r\n", b"\n")), None):
                cache.write(file, content)
        if missing:
            raise KgdistError(
                f"{masked(url)} has no file with the checksum of {name}'s {' or '.join(missing.values())}."
            )
    return {split: cache.path(f"{split}.tsv") for split in SPLITS}


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _download(url: str) -> Iterator[bytes]:
    """The files in the archive at a URL. Nothing is unpacked by its own name."""
    with File(*resolve(url)).fetched() as archive, archive.open() as stream:
        try:
            if archive.start(2) == b"PK":
                with zipfile.ZipFile(stream) as zipped:
                    yield from map(zipped.read, zipped.infolist())
            else:
                with tarfile.open(fileobj=stream) as tar:
                    yield from (file.read() for member in tar if member.isfile() and (file := tar.extractfile(member)))
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise KgdistError(f"{archive.name} is no archive: {str(error).splitlines()[0]}") from error
