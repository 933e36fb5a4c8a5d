"""Parses the paths and URLs that users give, and finds the secrets in them."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

type Location = str | os.PathLike[str]

MASK = "***"
WEB_SCHEMES = ("http", "https")
SHORTEST_SECRET = 6  # a shorter piece of one, such as the 3 in version=3, may be any part of a message
# These wrap another location, as in zip://a.tsv::edges.zip. Anywhere else, :: is part of a name.
_CHAIN = re.compile(r"(?=.*://)(zip|tar|libarchive|dir|simplecache|filecache|blockcache)(://.*)?::", re.DOTALL)
# In these, a lone name before the @ is an account or a container. Elsewhere it may be a token.
_ACCOUNT_SCHEMES = ("abfs", "abfss", "az", "ftp", "sftp", "smb", "ssh", "webhdfs")
# The second form of `user` is for a password with a slash or a question mark, which is not valid but is typed.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://((?P<user>[^/?]*|[^/:\[]*:(?!\d*[/?]).*)@)?(?P<path>[^?]*)(\?(?P<query>.*))?",
    re.IGNORECASE | re.DOTALL,
)


class Url(NamedTuple):
    """scheme://credentials@path?query. A local path has only the `path`."""

    scheme: str
    credentials: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Split one path or URL. In object storage, a ? with no = after it is a wildcard, and stays in the path."""
        if not (match := _URL.fullmatch(text)):
            return cls("", "", text, "")
        scheme, user, path, query = match["scheme"].lower(), match["user"] or "", match["path"], match["query"]
        if user and ":" not in user and scheme in _ACCOUNT_SCHEMES:
            user, path = "", f"{user}@{path}"
        if query is not None and "=" not in query and scheme not in WEB_SCHEMES:
            path, query = f"{path}?{query}", None
        return cls(scheme, user, path, query or "")

    def __str__(self) -> str:
        scheme, credentials, path, query = self
        return (scheme and f"{scheme}://") + (credentials and f"{credentials}@") + path + (query and f"?{query}")

    def __truediv__(self, name: str) -> "Url":
        return self._replace(path=f"{self.path.rstrip('/')}/{name}")


def parse_chain(location: Location) -> list[Url]:
    """The URLs of a location, outermost first. There is one, unless it names a file in an archive or a cache."""
    text = os.fspath(location)
    return [Url.parse(link) for link in (text.split("::") if _CHAIN.match(text) else [text])]


def masked(location: Location) -> str:
    """A location as it may be shown or stored: without its credentials and its query, where signatures are."""
    urls = parse_chain(location)
    return "::".join(str(url._replace(credentials=url.credentials and MASK, query=url.query and MASK)) for url in urls)


def has_masked_secrets(location: Location) -> bool:
    """Whether `masked` has taken something out of the location, so that it can no longer be opened."""
    return any(MASK in (url.credentials, url.query) for url in parse_chain(location))


def explain(error: BaseException, location: Location) -> str:
    """What a library's error says, without the location's secrets."""
    if hasattr(error, "request_info"):  # aiohttp would quote the address, and any that it was redirected to
        return f"HTTP {getattr(error, 'status', '')} {getattr(error, 'message', '')}".strip()
    text = " ".join(str(error).split()) or type(error).__name__
    for secret in (part for url in parse_chain(location) for part in (url.credentials, url.query) if part):
        pieces = [piece for piece in re.split("[:&=]", secret) if len(piece) >= SHORTEST_SECRET]
        for piece in (secret, *pieces):
            text = text.replace(piece, MASK).replace(unquote(piece), MASK)
    return text
