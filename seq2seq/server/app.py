"""The routes, the page and the guard, put together. Every refusal is a 4xx with its reason."""

from pathlib import Path
from typing import Any

import fontpkg
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from seq2seq.errors import UserError
from seq2seq.server import catalogue, inside, libre
from seq2seq.server.config import ServerConfig
from seq2seq.server.guard import Guard, refusal
from seq2seq.server.models import Models
from seq2seq.server.service import Service

_PAGE = Path(__file__).parent / "page"


class Refusal(BaseModel):
    error: str


def create_app(models: Models, config: ServerConfig, on_loopback: bool = True) -> FastAPI:
    app = FastAPIOffline(
        title="rnn-seq2seq",
        version="1",
        redoc_url=None,
        responses={"4XX": {"model": Refusal, "description": "Refused, with the reason"}},
    )
    app.state.service = Service(models, config)
    for routes in (libre, inside, catalogue):
        app.include_router(routes.router)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_api_route("/", lambda: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    font = fontpkg.path("Noto Sans Arabic")
    app.add_api_route("/arabic.ttf", lambda: FileResponse(font), include_in_schema=False)

    for error in (UserError, HTTPException, RequestValidationError, ValidationError, ClientDisconnect):
        app.add_exception_handler(error, _refuse)
    if config.allow_origin:
        app.add_middleware(CORSMiddleware, allow_origins=config.allow_origin, allow_methods=["GET", "POST"])
    app.add_middleware(Guard, config, on_loopback)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refusal(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError | ValidationError):
        return refusal(400, " ".join(map(_reason, error.errors()[:3])))
    return refusal(400, str(error))


def _reason(problem: Any) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), UserError):
        return str(cause)
    place = ".".join(part for part in problem["loc"] if isinstance(part, str) and part != "body")
    return f"{place or 'The request'}: {problem['msg']}."
