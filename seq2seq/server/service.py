"""What every route needs: the models, their thread, and the limits on a request's work."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Depends, Request

from seq2seq.decoding import search
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import flag, require
from seq2seq.server.config import ServerConfig
from seq2seq.server.models import Models
from seq2seq.server.worker import Worker


class Service:
    def __init__(self, models: Models, config: ServerConfig) -> None:
        self.models, self.config = models, config
        self.worker = Worker(config.max_waiting, models.by_name.values())

    def limit_text(self, texts: Sequence[str]) -> None:
        self._limit(sum(len(text) or 1 for text in texts), "max_characters", "characters")

    def limit_paths(self, method: DecodingConfig) -> None:
        self._limit(method.width, "max_paths", "beams, samples or candidates")

    def limit_search(self, request: search.Request, method: DecodingConfig) -> None:
        self.limit_paths(method)
        tokens = len(request.prefix) + request.max_tokens
        self._limit(tokens, "max_tokens", "tokens of prompt and output")
        most = self.config.max_paths * self.config.max_tokens  # the work of the largest beam search
        require(
            (method.exact_cap or 0) <= most, f"This server's limit on --exact-cap is {most:,}. Ask for less."
        )

    def _limit(self, asked: int, option: str, unit: str) -> None:
        most = getattr(self.config, option)
        require(
            asked <= most,
            f"The request is for {asked:,} {unit}, and the limit is {most:,}. "
            f"Ask for less, or start the server with a higher {flag(option)}.",
        )


async def _service(request: Request) -> Service:  # async, or FastAPI would call it on another thread
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
