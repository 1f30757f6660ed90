"""What may stand between a client and the API server. All of it stays on loopback."""

from __future__ import annotations

import contextlib
import http.client
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler

from tests.cluster.harness.relay import carry


@contextlib.contextmanager
def serving(handler, tls=None, **attributes):
    """Runs a server with a list `seen`. `tls` is its certificate, with the key beside it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, seen=[], port=server.server_address[1], daemon_threads=True)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls, tls.with_suffix(".key"))
            if authority := attributes.get("client_authority"):
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(authority)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def address(api):
    return "127.0.0.1", int(api.server.rpartition(":")[2])


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Keeps quiet."""


class Tunnel(_Quiet):
    """An HTTP proxy that leads to the server's `api`, whichever host is asked for."""

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        carry(self.connection, address(self.server.api))


class Socks(socketserver.BaseRequestHandler):
    """The same as a SOCKS 5 proxy, for a client that sends a host's name."""

    def handle(self):
        def read(count):
            return self.request.recv(count, socket.MSG_WAITALL)

        read(read(2)[1])
        self.request.sendall(b"\5\0")
        self.server.seen.append(read(read(5)[4] + 2)[:-2].decode())
        self.request.sendall(b"\5\0\0\1" + bytes(6))
        carry(self.request, address(self.server.api))


class Gateway(_Quiet):
    """Passes requests on to the server's `api`, unless `interfere(request)` gives an answer.

    An answer is a status, headers and a body.
    """

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"]:  # kubectl sends a body in chunks.
            del self.headers["Transfer-Encoding"]
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                self.body += chunk
        self.server.seen.append(self)
        status, headers, body = self.server.interfere(self) or self.ask_the_api_server()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def ask_the_api_server(self):
        api = self.server.api
        context = ssl.create_default_context(cafile=api.certificate)
        with contextlib.closing(http.client.HTTPSConnection(*address(api), context=context)) as up:
            up.request(self.command, self.path, self.body or None, dict(self.headers))
            reply = up.getresponse()
            return reply.status, {"Content-Type": reply.headers["Content-Type"]}, reply.read()

    do_GET = do_POST = relay


def gateway(api, interfere=lambda request: None, tls=None, **attributes):
    return serving(Gateway, tls or api.certificate, api=api, interfere=interfere, **attributes)
