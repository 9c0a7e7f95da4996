"""A WebSocket server for one policy."""

import asyncio
import contextlib
import hmac
import ipaddress
import logging
import socket
import threading
from http import HTTPStatus
from typing import Self

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from fql_trainer.policy.policy import Policy
from fql_trainer.serving.conversation import Conversation, greeting
from fql_trainer.serving.messages import packed, unpacked
from fql_trainer.support.errors import UserError, first_line

log = logging.getLogger(__name__)

#: The library would log every connection, and a traceback for every probe of the port.
QUIET = logging.Logger(f"{__name__}.websockets", logging.CRITICAL)


class Server:
    """What `serve` returns. It answers in a thread of its own, until `close` or the end of a `with` block.

    Args:
        url: Where it listens, such as ws://127.0.0.1:8000.
        port: The port in that address.

    Example:
        >>> import fql_trainer
        >>> with fql_trainer.serve(run_folder, port=0) as server:
        ...     server.url.startswith("ws://127.0.0.1:")
        True
    """

    def __init__(
        self, policy: Policy, verdict: str | None, host: str, port: int, api_key: str | None, most_bytes: int
    ) -> None:
        self._policy, self._greeting, self._api_key = policy, packed(greeting(policy, verdict)), api_key
        listener = _listening(host, port, has_a_key=bool(api_key))
        self.port: int = listener.getsockname()[1]
        self.url = f"ws://{f'[{host}]' if ':' in host else host}:{self.port}"
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(listener, most_bytes)), name="serve")
        self._thread.start()

    def wait(self) -> None:
        """Blocks until another thread closes it, or until Ctrl-C."""
        self._closing.wait()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _run(self, listener: socket.socket, most_bytes: int) -> None:
        async with serve(
            self._talk,
            sock=listener,
            process_request=self._admit,
            origins=[None],  # otherwise any web page that the user opens could reach a loopback port
            compression=None,
            max_size=most_bytes,
            max_queue=2,
            close_timeout=1,
            logger=QUIET,
        ):
            while not self._closing.is_set():
                await asyncio.sleep(0.1)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given, wanted = "".join(request.headers.get_all("Authorization")), f"Api-Key {self._api_key}"
        if self._api_key and not hmac.compare_digest(*(text.encode(errors="replace") for text in (given, wanted))):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send the header Authorization: Api-Key KEY.\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        """After an error, the protocol sends its text and closes. The episode could not go on safely in any case."""
        conversation = Conversation(self._policy)
        with contextlib.suppress(ConnectionClosed):
            await connection.send(self._greeting)
            async for frame in connection:
                try:
                    reply = packed(conversation.answer(unpacked(frame)))
                except Exception as error:
                    text = str(error) if isinstance(error, UserError) else f"It cannot be answered: {first_line(error)}"
                    log.warning("A request was refused. %s", repr(text)[1:-1])  # it may quote the client
                    await connection.send(text)
                    return await connection.close(CloseCode.POLICY_VIOLATION)
                await connection.send(reply)
                await asyncio.sleep(0)  # a client that never waits must not keep the others waiting


def _listening(host: str, port: int, has_a_key: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        if not (has_a_key or ipaddress.ip_address(address[0]).is_loopback):
            raise UserError(
                f"Other machines could reach {host or '0.0.0.0'}, so the server needs a key. Put one in the variable "
                "FQL_TRAINER_API_KEY or in --api-key, and give it to each client."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UserError(f"It cannot listen on {host}:{port} ({error}). Choose another --host or --port.") from None
