"""A loopback web server for a directory, as slow and unreliable as it is told to be."""

from __future__ import annotations

import random
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_FAULTS = ("busy", "throttled", "dropped", "cut")


class Server(ThreadingHTTPServer):
    """Serves files with ranges and ETags, and no listing. Its settings may change at any time."""

    request_queue_size = 1024

    def __init__(self, root: Path) -> None:
        """Listen on a free port."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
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


@contextmanager
def serving(root: Path) -> Iterator[Server]:
    """Run a server in a thread."""
    with Server(root) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may leave when it has read enough.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        server, url = self.server, urlsplit(self.path)
        key = unquote(url.path).lstrip("/")
        server.requests.append(key)
        fault = server.next_fault()
        time.sleep(server.delay)
        if fault == "dropped":
            self.close_connection = True
        elif fault == "busy":
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE)
        elif fault == "throttled":
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS)
        elif url.query != server.required or ".." in key.split("/"):
            self._refuse(HTTPStatus.FORBIDDEN)
        elif key in server.refused or not (server.root / key).is_file():
            self._refuse(server.refused.get(key, HTTPStatus.NOT_FOUND))
        else:
            self._send(server.root / key, cut=fault == "cut")

    def _refuse(self, status: HTTPStatus) -> None:
        page = f"<html><body>{status.phrase}</body></html>".encode()
        self._start(status, {"Content-Type": "text/html", "Content-Length": len(page)})
        self.wfile.write(page)

    def _send(self, path: Path, *, cut: bool) -> None:
        stat, status = path.stat(), HTTPStatus.OK
        headers: dict[str, object] = {"ETag": f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"'}
        span = range(stat.st_size)
        if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            first, last = asked.groups()
            span = (
                span[int(first) : int(last) + 1 if last else None] if first else span[-int(last) :]
            )
            if not span:
                return self._refuse(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{stat.st_size}"
        self._start(status, headers | {"Content-Length": len(span)})
        connection: socket.socket = self.connection
        if count := len(span) // 2 if cut else len(span):
            with path.open("rb") as file:
                connection.sendfile(file, span.start, count)
        self.close_connection |= cut

    def _start(self, status: HTTPStatus, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
