"""`kgdist serve`."""

import logging
import os
import socket
from importlib.util import find_spec
from ipaddress import ip_address

from kgdist.errors import KgdistError
from kgdist.inference.predictor import Predictor
from kgdist.logs import log_to_console
from kgdist.models.registry import ModelChoice
from kgdist.storage import Location

TOKEN, SHORTEST_TOKEN = "KGDIST_TOKEN", 16

logger = logging.getLogger(__name__)


def serve(
    run: Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    data: Location | None = None,
    model: ModelChoice | None = None,
) -> None:
    """Answer `predict`, `score`, `neighbors` and `explain` over HTTP, until interrupted. Port 0 is any free one.

    If the variable KGDIST_TOKEN is set, requests must bring it as a bearer token. Any `host` but loopback needs that.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise KgdistError("Serving needs kgdist's extra `serve`.")
    import uvicorn

    from kgdist.serving.app import make_app

    token = os.environ.get(TOKEN, "").strip()
    if (token or not _is_loopback(host)) and len(token) < SHORTEST_TOKEN:
        raise KgdistError(
            f"Set {TOKEN} to a secret of {SHORTEST_TOKEN} or more characters. Only loopback is served without one."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise KgdistError(f"Cannot listen on {host}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, log_to_console():
        app = make_app(Predictor(run, data=data, model=model), token, host)
        logger.info(f"Serving at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
