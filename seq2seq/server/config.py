"""Where the server listens and how much it takes on. Imports neither torch nor FastAPI."""

from dataclasses import dataclass

from seq2seq.decoding.config import MAX_TOKENS, MAX_WIDTH
from seq2seq.options import check_fields, number


@dataclass(frozen=True)
class ServerConfig:
    """Who may ask, and for how much."""

    host: str = "127.0.0.1"
    """The address to listen on. There is no login: beyond loopback, whoever can connect can use it."""
    port: int = number(5000, 0, 65535)
    """0 takes any free port."""
    allow_host: tuple[str, ...] = ()
    """Host names to answer to besides loopback's own, such as a proxy's."""
    allow_origin: tuple[str, ...] = ()
    """Other sites whose pages may call the API, such as https://example.org."""
    max_characters: int = number(5000, 1, 10**6)
    """The most text in one request."""
    max_tokens: int = number(500, 1, MAX_TOKENS)
    """The most tokens in a prompt and its continuation, or in a beam tree's paths."""
    max_paths: int = number(64, 1, MAX_WIDTH)
    """The most beams or samples in one search."""
    max_waiting: int = number(256, 1, 10**6)
    """The most requests that wait for the model. One more is told to come back."""

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def max_bytes(self) -> int:
        """A character takes up to 12 bytes when it is escaped, in JSON or in a form."""
        return 12 * self.max_characters + 4096
