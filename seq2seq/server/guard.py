"""Checks a request's Host, Origin and size, and cancels it when its client leaves."""

import asyncio
import ipaddress
import json
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seq2seq.server.config import ServerConfig

_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
_DOCS_POLICY = _POLICY.replace(
    "'self'", "'self' 'unsafe-inline'", 1
)  # Swagger UI starts from an inline script


def refusal(status: int, reason: str) -> Response:
    """An error in LibreTranslate's shape. ASCII, since a reason may quote text that is not valid Unicode."""
    return Response(json.dumps({"error": reason}), status, media_type="application/json")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """Keeps other sites' pages away from a server on the user's own machine.

    Such a page can reach it under the page's own name, by rebinding that name to loopback, which Host gives
    away. Or it can post a form across sites, which needs no permission and which Origin gives away.
    """

    def __init__(self, app: ASGIApp, config: ServerConfig, on_loopback: bool) -> None:
        self.app, self.config = app, config
        self.checks_host = on_loopback or bool(config.allow_host)
        self.hosts = {_host_name(host) for host in (config.host, *config.allow_host)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if reason := self._foreign(Headers(scope=scope)):
            return await refusal(403, reason)(scope, receive, send)
        size, watching = 0, list[asyncio.Task[None]]()

        async def cancel_on_disconnect() -> None:
            await receive()  # after the body, that is the only message
            answering.cancel()

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))  # counted, since Content-Length may be missing
            if size > self.config.max_bytes:
                raise HTTPException(413, f"The request is over {self.config.max_bytes:,} bytes. Split it up.")
            if scope["method"] == "POST" and not message.get("more_body"):
                watching.append(asyncio.create_task(cancel_on_disconnect()))
            return message

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _DOCS_POLICY if scope["path"] == "/docs" else _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Cache-Control"] = "no-cache"  # or an upgrade would leave the old page in use
            await send(message)

        answering = asyncio.ensure_future(self.app(scope, counting, with_policy))
        try:
            await asyncio.wait([answering])
        finally:
            for task in (answering, *watching):
                task.cancel()
        if not answering.cancelled():
            answering.result()

    def _foreign(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        name = _host_name(host)
        if self.checks_host and not (is_loopback(name) or name in self.hosts):
            return f"This server does not answer to the name {host!r}. Use localhost, or add --allow-host."
        if origin not in (None, f"http://{host}", f"https://{host}", *self.config.allow_origin):
            return f"Pages from {origin!r} may not call this server. To let them, add --allow-origin."
        return None


def _host_name(host: str) -> str:
    """Without the port."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
