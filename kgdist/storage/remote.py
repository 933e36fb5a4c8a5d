"""File systems over a network, whose requests may fail for a while."""

import errno
import io
import re
import time
from collections.abc import Callable
from functools import partial
from random import SystemRandom
from typing import IO, Any, override

import fsspec
import tenacity

from kgdist.errors import Fault, KgdistError
from kgdist.storage.locations import WEB_SCHEMES, explain, masked

RETRY_SECONDS = 60  # from a request's first failure
WEB_RETRY_SECONDS = 5  # there the cause is more often a mistyped host
LONGEST_PAUSE = 3
_REQUESTS = ("ls", "find", "glob", "get_file", "pipe_file", "cp_file", "rm_file")
_EXPECTED = (FileNotFoundError, FileExistsError)  # answers that the callers handle


def client_options(scheme: str) -> dict[str, Any]:
    """Options for fsspec. The S3 client's own retries would multiply ours, and so the time to an error."""
    if scheme in WEB_SCHEMES:
        return {"client_kwargs": {"trust_env": True}}  # for a proxy
    if scheme not in ("s3", "s3a"):
        return {}
    usual = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"config_kwargs": {"retries": {"max_attempts": 0}, "max_pool_connections": 32} | usual}


class RetryingFileSystem(fsspec.AbstractFileSystem):
    """Wraps another file system, and repeats each failed request for a limited time. Its files are read by range."""

    cachable = False

    def __init__(self, inner: fsspec.AbstractFileSystem, seconds: float) -> None:
        super().__init__()
        self._inner, self._seconds = inner, seconds
        self.protocol, inner.retries = inner.protocol, 1
        for name in _REQUESTS:
            setattr(self, name, partial(self._request, getattr(inner, name)))

    @override
    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return self._request(self._inner.info, path, **options)

    @override
    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        # By keyword, because the second argument of s3fs is a version.
        return self._request(self._inner.cat_file, path, start=start, end=end, **options)

    @override
    def put_file(self, local: str, path: str) -> None:
        self._request(partial(self._inner.put_file, local), path)

    # The inherited forms of these take any failure for a no.
    @override
    def exists(self, path: str, **_: Any) -> bool:
        return self._kind(path) is not None

    @override
    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    @override
    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _kind(self, path: str) -> str | None:
        try:
            return self.info(path)["type"]
        except FileNotFoundError:
            return None

    def _request(self, call: Callable[..., Any], path: str, *arguments: Any, **options: Any) -> Any:
        failures: list[float] = []

        def is_late(_: object) -> bool:
            failures.append(time.monotonic())
            return failures[-1] - failures[0] >= self._seconds

        def pause(_: object) -> float:
            # tenacity's own jitter would draw from the host program's `random`.
            return SystemRandom().uniform(0, min(LONGEST_PAUSE, 0.05 * 2 ** min(len(failures), 10)))

        retry = tenacity.retry_if_exception(is_transient)
        try:
            return tenacity.Retrying(retry=retry, wait=pause, stop=is_late, reraise=True)(
                call, path, *arguments, **options
            )
        except _EXPECTED:
            raise
        except Exception as error:  # not chained, since its text may hold a secret
            url = self._inner.unstrip_protocol(path)
            if is_transient(error):
                raise Fault(f"Could not reach {masked(url)} in {self._seconds:g} s: {explain(error, url)}") from None
            raise KgdistError(f"The storage refused a request for {masked(url)}: {explain(error, url)}") from None


class WebFileSystem(RetryingFileSystem):
    """A web server, which is only read, and need not serve ranges."""

    @override
    def info(self, path: str, **options: Any) -> dict[str, Any]:
        def find(url: str) -> dict[str, Any]:
            try:
                return self._inner.info(url, **options)
            except FileNotFoundError as error:  # fsspec gives this for any failure, with the true one as its cause
                raise error if _status(error.__cause__) == 404 else error.__cause__ or error from None

        return self._request(find, path)

    @override
    def isdir(self, path: str) -> bool:
        return False

    def _open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        if len(content := self.cat_file(path, 0, 1)) != 1:  # the server has ignored the range
            return io.BytesIO(content)
        return super()._open(path, mode, **options)


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later. A refusal or a mistake would only come back."""
    if not isinstance(error, Exception) or isinstance(error, (*_EXPECTED, PermissionError, ValueError, TypeError)):
        return False
    if (status := _status(error)) is not None:
        return status >= 500 or status in (408, 429)
    names = {kind.__name__ for kind in type(error).__mro__}
    if "CredentialRetrievalError" in names:  # botocore could not ask its agent at all
        return "container-role" in str(error)
    if "RefreshError" in names:  # Google's token service
        return bool(getattr(error, "retryable", False))
    return getattr(error, "errno", None) != errno.EINVAL and not any("Credential" in name for name in names)


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error. aiohttp, gcsfs and botocore each tell it in their own way."""
    if str(error).startswith("Forbidden: "):
        return 403
    told = re.search(r"non 200 response \(?(\d{3})", str(error))
    status = str(told[1] if told else getattr(error, "status", None) or getattr(error, "code", None))
    return int(status) if status.isdecimal() else None
