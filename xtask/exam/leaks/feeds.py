"""The loads that make redis and Prometheus grow."""

import socket
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from threading import Event

PROMETHEUS_CONFIG = """
global: {scrape_interval: 500ms}
scrape_configs: [{job_name: shop, static_configs: [{targets: ["127.0.0.1:%d"]}]}]
"""


def connect(port: int) -> socket.socket:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


def feed_redis(port: int, done: Event) -> None:
    """One hash grows, while twenty times as much is written over a steady set of keys."""
    with connect(port) as server, server.makefile("rb") as replies:

        def send(commands: list[str]) -> None:
            server.sendall("".join(line + "\r\n" for line in commands).encode())
            for _ in commands:
                replies.readline()

        send(["SETRANGE table 40000000 t"])
        for tick in count():
            pages = [(tick * 60 + own) % 500 for own in range(60)]
            send(
                [f"SET page{page} {'p' * (9000 + tick % 2000)}" for page in pages]
                + [f"HSET sessions {tick}-{own} {'s' * 500}" for own in range(50)]
            )
            if done.wait(0.01):
                return


def feed_prometheus(port: int, done: Event) -> None:
    """Each scrape has the same 20,000 series, and 1,500 new ones."""
    steady = "".join(f'pages{{path="/{number}"}} 1\n' for number in range(20_000))
    users = count()

    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            new = (f'requests{{user="{next(users):040}"}} 1\n' for _ in range(1500))
            self.send_response(200)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write((steady + "".join(new)).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", port), Exporter) as server:
        server.timeout = 0.2
        while not done.is_set():
            server.handle_request()
