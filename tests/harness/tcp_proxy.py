"""A loopback relay whose connections can be made to hang, or be cut."""

import contextlib
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Relay(BaseRequestHandler):
    def handle(self):
        proxy = self.server
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", proxy.onward_port)) as onward,
        ):
            proxy.connections.add(self.request)
            other = {self.request: onward, onward: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := (ready := select.select([*other], [], [])[0][0]).recv(65536):
                # So the database has done the work, and only its answer is held up or lost.
                if ready is onward:
                    proxy.flowing.wait(60)
                other[ready].sendall(chunk)
        proxy.connections.discard(self.request)


class TcpProxy(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, onward_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.onward_port, self.port = onward_port, self.server_address[1]
        self.connections, self.flowing = set(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def cut(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def remove(self):
        self.cut()
        self.shutdown()
        self.server_close()
