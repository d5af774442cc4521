"""An outbound proxy that relays to loopback only, and records where it was asked to go."""

import select
import socket
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class _Relay(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        method, target, version = self.rfile.readline().decode().split()
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        place = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if place.hostname != "127.0.0.1" or b"Basic dXNlcjpwQHNz" not in head:
            return self.wfile.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        self.server.ports.add(place.port)
        with socket.create_connection(("127.0.0.1", place.port)) as onward:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = place._replace(scheme="", netloc="").geturl()
                onward.sendall(f"{method} {path} {version}\r\n".encode() + head + b"\r\n")
            other = {self.connection: onward, onward: self.connection}
            while ready := select.select([*other], [], [], 20)[0]:
                if not (chunk := ready[0].recv(65536)):
                    break
                other[ready[0]].sendall(chunk)
        return None


class ForwardProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.ports, self.url = set(), f"http://user:p%40ss@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
