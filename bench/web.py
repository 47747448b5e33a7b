"""A loopback web server for a directory, as slow and unreliable as it is told to be."""

from __future__ import annotations

import asyncio
import random
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

_FAULTS = ("busy", "throttled", "dropped", "cut")


class Server:
    """Serves files with ranges and ETags, and no listing. Its settings may change at any time."""

    def __init__(self, root: Path, port: int) -> None:
        """Describe a server that is prompt and reliable."""
        self.root = root
        self.url = f"http://127.0.0.1:{port}"
        self.delay = 0.0
        """Seconds added to every request."""
        self.failure_rate = 0.0
        """The share of requests that get a 503, a 429, no reply, or half of one."""
        self.refused: dict[str, HTTPStatus] = {}
        """The answers for some keys."""
        self.required: str = ""
        """The query string without which a request gets a 403."""
        self.requests: list[str] = []
        """The keys asked for, in order."""
        self.faults: list[str] = []
        """The failures made so far."""
        self._random = random.Random(0)

    def next_fault(self) -> str | None:
        """Decide how a request fails, if it does."""
        if self._random.random() >= self.failure_rate:
            return None
        self.faults.append(fault := _FAULTS[len(self.faults) % len(_FAULTS)])
        return fault

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the requests of one connection. A client may leave when it has read enough."""
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with closing(writer), suppress(*ends):
            while await self._answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer):
                pass

    async def _answer(self, request: str, writer: asyncio.StreamWriter) -> bool:
        """Return whether the connection stays open."""
        method, target, _ = request.split(maxsplit=2)
        url = urlsplit(target)
        key = unquote(url.path).lstrip("/")
        self.requests.append(key)
        fault = self.next_fault()
        await asyncio.sleep(self.delay)
        if method != "GET":
            _start(writer, HTTPStatus.NOT_IMPLEMENTED, {"Content-Length": 0})
        elif fault == "dropped":
            return False
        elif fault == "busy":
            _refuse(writer, HTTPStatus.SERVICE_UNAVAILABLE)
        elif fault == "throttled":
            _refuse(writer, HTTPStatus.TOO_MANY_REQUESTS)
        elif url.query != self.required or ".." in key.split("/"):
            _refuse(writer, HTTPStatus.FORBIDDEN)
        elif key in self.refused or not (self.root / key).is_file():
            _refuse(writer, self.refused.get(key, HTTPStatus.NOT_FOUND))
        else:
            await _send(writer, self.root / key, request, cut=fault == "cut")
            return fault != "cut"
        return True


@contextmanager
def serving(root: Path) -> Iterator[Server]:
    """Run a server in one thread. With one for each connection, Python would be the bottleneck."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server, over = Server(root, listener.getsockname()[1]), threading.Event()

    async def serve() -> None:
        with closing(await asyncio.start_server(server.converse, sock=listener, backlog=1024)):
            await asyncio.to_thread(over.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield server
    finally:
        over.set()
        thread.join()


def _start(writer: asyncio.StreamWriter, status: HTTPStatus, headers: Mapping[str, object]) -> None:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode())


def _refuse(writer: asyncio.StreamWriter, status: HTTPStatus) -> None:
    page = f"<html><body>{status.phrase}</body></html>".encode()
    _start(writer, status, {"Content-Type": "text/html", "Content-Length": len(page)})
    writer.write(page)


async def _send(writer: asyncio.StreamWriter, path: Path, request: str, *, cut: bool) -> None:
    stat, status = path.stat(), HTTPStatus.OK
    headers: dict[str, object] = {"ETag": f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"'}
    span = range(stat.st_size)
    if asked := re.search(r"\nrange: bytes=(\d*)-(\d*)\r", request, re.IGNORECASE):
        first, last = asked.groups()
        span = span[int(first) : int(last) + 1 if last else None] if first else span[-int(last) :]
        if not span:
            _refuse(writer, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            return
        status = HTTPStatus.PARTIAL_CONTENT
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{stat.st_size}"
    _start(writer, status, headers | {"Content-Length": len(span)})
    if (count := len(span) // 2 if cut else len(span)) and not writer.is_closing():
        with path.open("rb") as file:
            await asyncio.get_running_loop().sendfile(writer.transport, file, span.start, count)
