"""From an address to a running server."""

import mimetypes
import socket

import uvicorn

from seq2seq.errors import UserError
from seq2seq.server.app import create_app
from seq2seq.server.config import ServerConfig
from seq2seq.server.guard import is_loopback
from seq2seq.server.models import Models


class Listener:
    """Takes the port at once, so that a busy one is reported before any model is loaded."""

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
        self.on_loopback = is_loopback(host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def server(self, models: Models) -> uvicorn.Server:
        """To be run on `socket`. There is no access log, as a query string may hold a user's text."""
        mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which no browser runs
        app = create_app(models, self.config, self.on_loopback)
        return uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
