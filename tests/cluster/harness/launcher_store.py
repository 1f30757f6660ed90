"""Where the stand-in launcher keeps artifacts and its cache: ``launcher_store.py HOST:PORT``.

``PUT /KEY`` stores a file, ``GET /KEY`` returns it and ``GET /`` lists the keys.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

FILES: dict[str, bytes] = {}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self) -> None:
        FILES[unquote(self.path[1:])] = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply(b"")

    def do_GET(self) -> None:
        key = unquote(self.path[1:])
        self._reply(FILES[key] if key else json.dumps(list(FILES)).encode())

    def _reply(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    host, port = sys.argv[1].split(":")
    server = Server((host, int(port)), Handler)
    print("serving", flush=True)
    server.serve_forever()
