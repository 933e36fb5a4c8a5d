"""Object storage that may fail for a while."""

import errno
from collections.abc import Callable
from typing import Any

import fsspec
import tenacity

from kgdist.errors import Fault, KgdistError

PATIENCE_SECONDS = 60
_CALLS = ("info", "ls", "find", "glob", "cat_file", "pipe_file", "put_file", "rm_file")
_ANSWERS = (FileNotFoundError, FileExistsError)  # which callers expect


def client_options(url: str) -> dict[str, Any]:
    """The S3 client's own retries would multiply ours, and so the time to an error."""
    if not url.startswith(("s3://", "s3a://")):
        return {}
    usual = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"config_kwargs": {"retries": {"max_attempts": 0}, "max_pool_connections": 32} | usual}


class Patient(fsspec.AbstractFileSystem):
    """Repeats each request until it is answered, for a limited time. Its files are read by range."""

    cachable = False

    def __init__(self, inner: fsspec.AbstractFileSystem) -> None:
        super().__init__()
        self.protocol, inner.retries = inner.protocol, 1
        for name in _CALLS:
            setattr(self, name, _repeated(getattr(inner, name), inner.unstrip_protocol, name == "put_file"))

    # The inherited forms of these take any failure for a no.
    def exists(self, path: str, **_: Any) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _kind(self, path: str) -> str | None:
        try:
            return self.info(path)["type"]
        except FileNotFoundError:
            return None


def _may_pass(error: BaseException) -> bool:
    is_refusal = isinstance(error, (*_ANSWERS, PermissionError, ValueError, TypeError))
    is_refusal |= getattr(error, "errno", None) == errno.EINVAL or "Credential" in type(error).__name__
    return isinstance(error, Exception) and not is_refusal


def _repeated(request: Callable[..., Any], to_url: Callable[[str], str], path_place: int) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_random_exponential(0.1, max=3),
            stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
            reraise=True,
        )
        try:
            return retrying(request, *arguments, **options)
        except _ANSWERS:
            raise
        except Exception as error:
            url = to_url(arguments[path_place])
            if _may_pass(error):
                raise Fault(f"Could not reach {url} in {PATIENCE_SECONDS} s: {error}") from error
            raise KgdistError(f"The storage refused a request for {url}: {error}") from error

    return call
