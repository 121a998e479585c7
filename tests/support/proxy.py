"""A loopback relay in front of the test database, which can cut a connection as a lost cluster leader does."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

COMMIT = b"\x00\x02\xb0\x12\x00\x00"
"""Bolt's message."""


class Proxy(ThreadingTCPServer):
    """`cuts` lists byte strings. A client that sends the first is cut off once the server has it, and it is struck."""

    daemon_threads = True

    def __init__(self, uri):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.cuts, self.sent = (urlsplit(uri).hostname, urlsplit(uri).port), [], bytearray()
        self.uri, self.lock = f"bolt://127.0.0.1:{self.server_address[1]}", threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relay(BaseRequestHandler):
    def handle(self):
        proxy = self.server
        with socket.create_connection(proxy.target) as database, suppress(OSError):
            threading.Thread(target=self.answer, args=[database], daemon=True).start()
            while data := self.request.recv(1 << 16):
                with proxy.lock:
                    proxy.sent += data
                    if is_cut := proxy.cuts and proxy.cuts[0] in data:
                        self.request.shutdown(socket.SHUT_RDWR)
                        proxy.cuts.pop(0)
                database.sendall(data)
                if is_cut:
                    threading.Event().wait(0.5)  # For the server to act on it.
                    break
            database.shutdown(socket.SHUT_RDWR)

    def answer(self, database):
        with suppress(OSError):
            while data := database.recv(1 << 16):
                self.request.sendall(data)
