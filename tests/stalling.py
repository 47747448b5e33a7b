"""A web server that gives metadata at once, and keeps requests for chunks waiting."""

import functools
import http.server
import threading
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def stalling(directory):
    """`stalled` is set once a chunk is asked for. Setting `resume` lets chunks through."""
    stalled, resume = threading.Event(), threading.Event()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.path.split("?")[0][-1].isdigit():
                stalled.set()
                resume.wait()
            return super().send_head()

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        def handle_error(self, *_):
            """The mount may be gone by the time that a chunk is let through."""

    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        try:
            yield SimpleNamespace(address=address, stalled=stalled, resume=resume)
        finally:
            resume.set()
            server.shutdown()
