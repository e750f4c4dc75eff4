"""The debug adapter protocol's messages: JSON, each after a header that gives its length."""

from __future__ import annotations

import json
import threading
from collections import deque
from contextlib import suppress
from http.client import HTTPException, parse_headers
from itertools import count
from queue import SimpleQueue
from typing import IO, Any

Message = dict[str, Any]
MOST_BYTES = 1 << 24


class Connection:
    """Sends at once, and receives on a thread, so that a running kernel can be told to pause."""

    def __init__(self, incoming: Any, outgoing: IO[bytes]) -> None:
        self._outgoing, self._numbers = outgoing, count(1)
        self._arrived: SimpleQueue[Message] = SimpleQueue()
        self._waiting: deque[Message] = deque()
        threading.Thread(target=self._receive, args=(incoming,), daemon=True).start()

    def _receive(self, incoming: Any) -> None:
        """A stream that ends, or that no longer makes sense, counts as a request to disconnect."""
        with suppress(OSError, ValueError, HTTPException, RecursionError):
            while 0 < (length := int(parse_headers(incoming).get("Content-Length", 0))) <= MOST_BYTES:
                body = b""
                while len(body) < length and (more := incoming.read(length - len(body))):
                    body += more
                if isinstance(message := json.loads(body), dict) and message.get("type") == "request":
                    self._arrived.put(message)
        self._arrived.put({"command": "disconnect"})

    def waiting(self) -> list[str]:
        """The commands of the requests that have come and have not been taken."""
        while not self._arrived.empty():
            self._waiting.append(self._arrived.get())
        return [str(request.get("command")) for request in self._waiting]

    def take(self) -> Message:
        return self._waiting.popleft() if self._waiting else self._arrived.get()

    def _send(self, message: Message) -> None:
        body = json.dumps({"seq": next(self._numbers), **message}).encode()
        self._outgoing.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._outgoing.flush()

    def event(self, name: str, **body: Any) -> None:
        self._send({"type": "event", "event": name, "body": body})

    def answer(self, request: Message, body: Message | None = None, failure: str | None = None) -> None:
        if "seq" in request:
            head = {"type": "response", "request_seq": request["seq"], "command": request.get("command")}
            self._send(
                head | {"success": failure is None, "body": body or {}} | ({"message": failure} if failure else {})
            )
