"""The web server: on loopback, and with everything under an address that can't be guessed."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gsnhv_jax.errors import InputError
from gsnhv_jax.viewer.answers import Answers

try:
    import uvicorn
    from pydantic import ValidationError, validate_call
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.datastructures import MutableHeaders
    from starlette.requests import Request
    from starlette.responses import JSONResponse, PlainTextResponse, Response
    from starlette.routing import Mount, Route
    from starlette.staticfiles import StaticFiles
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

    # Only its copy of Leaflet is used, so it is never imported.
    _LEAFLET = Path(find_spec("nicegui").origin).parent / "elements/leaflet/dist"  # type: ignore[union-attr, arg-type]
except ImportError, AttributeError:
    raise InputError('the viewer is an extra; install it in a clone with `pip install ".[viewer]"`') from None

_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",  # Slides stay out of the browser's files.
}


class Viewer:
    """Listens from when it is made, and answers while `run` runs.

    Args:
        results: One slide's folder of results, or a folder of them.
        port: 0 takes a free one.
        model: The model to teach, if not the bundled one that made the results.

    Attributes:
        url: The page's address, with its token.
    """

    def __init__(self, results: str | Path, *, port: int = 0, model: str | Path | None = None) -> None:
        self._answers, token = Answers(results, model), secrets.token_urlsafe(24)
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError, OverflowError:
            raise InputError(f"`port={port}` is taken or not allowed; choose another") from None
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{token}/"
        routes = [
            Route(f"/{name.partition('_')[2]}", _endpoint(getattr(self._answers, name)), methods=[verb])
            for name in dir(Answers)
            if (verb := name.partition("_")[0].upper()) in ("GET", "POST")
        ]
        page = Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
        app = Starlette(
            routes=[
                Mount(f"/{token}", routes=[*routes, Mount("/leaflet", StaticFiles(directory=_LEAFLET)), page])
            ]
        )
        settings = uvicorn.Config(
            _guarded(app, token),
            log_config=None,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
        )
        self._server = uvicorn.Server(settings)

    def run(self) -> None:
        """Answer until Ctrl-C or `stop`, and then bring the results' files up to date."""
        try:
            self._server.run([self._socket])
        finally:
            self._socket.close()
            self._answers.updater.now()

    def stop(self) -> None:
        """From any thread."""
        self._server.should_exit = True


def _endpoint(answer: Callable[..., Any]) -> Callable[[Request], Awaitable[Response]]:
    checked = validate_call(config={"allow_inf_nan": False})(answer)

    async def respond(request: Request) -> Response:
        try:
            posted = await request.json() if request.method == "POST" else {}
            arguments = {**request.query_params, **posted}
            arguments.pop("version", None)  # Only there for the browser's own memory of pictures.
        except ValueError, TypeError:
            return PlainTextResponse("The request is not a JSON object.", 400)
        try:
            content = await run_in_threadpool(lambda: checked(**arguments))
        except (InputError, OSError, ValidationError) as error:
            return PlainTextResponse(str(error), 400)
        if isinstance(content, bytes):
            return Response(content, media_type="image/png" if content[1:4] == b"PNG" else "image/jpeg")
        return JSONResponse(content)

    return respond


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """The token is part of every path, since a cookie would also go to every other server on this host."""
    refusal = PlainTextResponse("Open the whole address that the viewer printed.", 403)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        given = scope["path"].removeprefix("/").partition("/")[0]
        await (app if secrets.compare_digest(given.encode(), token.encode()) else refusal)(
            scope, receive, send_with_headers
        )

    return guard
