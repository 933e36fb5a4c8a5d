"""The routes, and the checks before them."""

import asyncio
import re
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from kgdist.errors import KgdistError, printable
from kgdist.inference.predictor import Predictor
from kgdist.serving import bodies


def make_app(predictor: Predictor, token: str, host: str) -> FastAPI:
    """One thread answers all questions in turn, on all cores. So an answer does not depend on other clients."""
    worker = ThreadPoolExecutor(1)
    worker.submit(predictor.warm_up).result()
    # FastAPI's own pages would load their scripts from another host.
    app = FastAPI(title="kgdist", version=version("kgdist"), docs_url=None, redoc_url=None)
    post = partial(app.post, dependencies=[Depends(HTTPBearer(auto_error=False))] * bool(token))  # for the schema

    async def reply(method: Callable[..., Any], **options: Any) -> JSONResponse:
        try:
            return JSONResponse(await asyncio.wrap_future(worker.submit(method, **options)))
        except KgdistError as error:
            return _refusal(400, str(error))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The run is loaded. This needs no token."""
        return {"status": "ok"}

    @post("/predict")
    async def predict(body: bodies.Predict) -> JSONResponse:
        """The best answers, as `kgdist predict --json` gives them."""
        if body.top * len(body.queries or ()) > bodies.MOST_ROWS:
            return _refusal(413, f"The queries times `top` may be at most {bodies.MOST_ROWS:,}.")
        if any(not question.model_dump(exclude_none=True) for question in body.queries or ()):
            return _refusal(400, "A query needs two labels, and one is empty.")
        return await reply(predictor.predict, **body.model_dump())

    @post("/score")
    async def score(body: bodies.Score) -> JSONResponse:
        """Each triple with its score."""
        rows = [own if isinstance(own, tuple) else (own.head, own.relation, own.tail) for own in body.triples]
        return await reply(predictor.score, triples=rows, header=False)

    @post("/neighbors")
    async def neighbors(body: bodies.Neighbors) -> JSONResponse:
        """The entities with the nearest vectors."""
        return await reply(predictor.neighbors, **body.model_dump())

    @post("/explain")
    async def explain(body: bodies.Explain) -> JSONResponse:
        """The evidence for a triple."""
        return await reply(predictor.explain, **body.model_dump())

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return _refusal(422, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}.")

    app.add_middleware(_Checks, token=token, host=host)
    return app


class _Checks:
    """Refuses a request by its headers, before its body is read."""

    def __init__(self, app: ASGIApp, token: str, host: str) -> None:
        self._app, self._token, self._hosts = app, token, (host, "localhost", "127.0.0.1", "::1")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or (scope["path"] == "/health" and scope["method"] == "GET")
        refusal = None if is_open else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), self._token.encode())
        ):
            return _refusal(
                401, "Send the token in the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            )
        # A web page could else reach a server on loopback, through a name of its own that leads there.
        if not self._token and re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower() not in self._hosts:
            return _refusal(403, "Without a token, the header Host must name loopback.")
        if "transfer-encoding" in headers:
            return _refusal(411, "A request needs a Content-Length.")
        if int(headers.get("content-length", 0)) > bodies.MOST_BYTES:
            return _refusal(413, f"A request may have at most {bodies.MOST_BYTES:,} bytes.")
        return None


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": printable(message)}, status, headers)
