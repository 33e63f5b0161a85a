"""The web application: its routes and page, the checks on each request, and the socket it listens on."""

import asyncio
import ipaddress
import json
import mimetypes
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fontpkg
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seq2seq.errors import UserError
from seq2seq.server import api, libre
from seq2seq.server.config import ServerConfig
from seq2seq.server.service import Models, Service

_PAGE = Path(__file__).parent / "page"
_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
_DOCS_POLICY = _POLICY.replace("'self'", "'self' 'unsafe-inline'", 1)  # Swagger UI has an inline script


class Error(BaseModel):
    error: str


def create_app(models: Models, config: ServerConfig, on_loopback: bool = True) -> FastAPI:
    errors: Any = {"4XX": {"model": Error, "description": "Refused, with the reason"}}
    app = FastAPIOffline(title="rnn-seq2seq", version="1", redoc_url=None, responses=errors)
    app.state.service = Service(models, config)
    app.include_router(libre.router)
    app.include_router(api.router)

    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which no browser runs
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_api_route("/", lambda: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    font = fontpkg.path("Noto Sans Arabic")
    app.add_api_route("/arabic.ttf", lambda: FileResponse(font), include_in_schema=False)

    for error in (UserError, HTTPException, RequestValidationError, ValidationError, ClientDisconnect):
        app.add_exception_handler(error, _handle_error)
    if config.allow_origin:
        app.add_middleware(CORSMiddleware, allow_origins=config.allow_origin, allow_methods=["GET", "POST"])
    app.add_middleware(RequestChecks, config, on_loopback)
    return app


def _error_response(status: int, reason: str, headers: Any = None) -> Response:
    """An error in LibreTranslate's shape. ASCII, since a reason may quote text that is not valid Unicode."""
    return Response(json.dumps({"error": reason}), status, headers, "application/json")


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError | ValidationError):
        return _error_response(400, " ".join(map(_validation_message, error.errors()[:3])))
    return _error_response(400, str(error))


def _validation_message(problem: Any) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), UserError):
        return str(cause)
    field = ".".join(part for part in problem["loc"] if isinstance(part, str) and part != "body")
    return f"{field or 'The request'}: {problem['msg']}."


class RequestChecks:
    """Middleware that checks a request's Host, Origin and size, and cancels it when its client disconnects.

    Another site's page can reach a server on the user's own machine by DNS rebinding, which Host gives away,
    or by posting a form across sites, which Origin gives away.
    """

    def __init__(self, app: ASGIApp, config: ServerConfig, on_loopback: bool) -> None:
        self.app, self.config = app, config
        self.checks_host = on_loopback or bool(config.allow_host)
        self.hosts = {_without_port(host) for host in (config.host, *config.allow_host)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if reason := self._why_forbidden(Headers(scope=scope)):
            return await _error_response(403, reason)(scope, receive, send)
        size, watchers = 0, list[asyncio.Task[None]]()

        async def cancel_on_disconnect() -> None:
            await receive()  # after the body, that is the only message
            handler.cancel()

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))  # counted, since Content-Length may be missing
            if size > self.config.max_bytes:
                raise HTTPException(413, f"The request is over {self.config.max_bytes:,} bytes. Split it up.")
            if scope["method"] == "POST" and not message.get("more_body"):
                watchers.append(asyncio.create_task(cancel_on_disconnect()))
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _DOCS_POLICY if scope["path"] == "/docs" else _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Cache-Control"] = "no-cache"  # or an upgrade would leave the old page in use
            await send(message)

        handler = asyncio.ensure_future(self.app(scope, receive_within_limit, send_with_headers))
        try:
            await asyncio.wait([handler])
        finally:
            for task in (handler, *watchers):
                task.cancel()
        if not handler.cancelled():
            handler.result()

    def _why_forbidden(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        name = _without_port(host)
        if self.checks_host and not (_is_loopback(name) or name in self.hosts):
            return f"This server does not answer to the name {host!r}. Use localhost, or add --allow-host."
        if origin not in (None, f"http://{host}", f"https://{host}", *self.config.allow_origin):
            return f"Pages from {origin!r} may not call this server. To let them, add --allow-origin."
        return None


def _without_port(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Listener:
    """A listening socket. It is opened first, so that a busy port is reported before any model is loaded."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        try:
            family, *_, address = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)[0]
            self.socket = socket.create_server(address[:2], family=family)
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot listen on {config.host!r}, port {config.port}: {error}. "
                "Choose another --host or --port."
            ) from None
        # Connections inherit this. Without it, each answer's body waits for its header's acknowledgement.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = self.socket.getsockname()[:2]
        self.on_loopback = _is_loopback(host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def server(self, models: Models) -> uvicorn.Server:
        """A server to run on `socket`. It keeps no access log, as a query string may hold a user's text."""
        app = create_app(models, self.config, self.on_loopback)
        return uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
