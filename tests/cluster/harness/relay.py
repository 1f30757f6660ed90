"""Carries connections from the host's loopback to an address in the node's network.

    relay.py DESCRIPTOR HOST PORT

A socket stays in the network where it was made. pytest makes the listening one outside, and this
script inherits it inside, so the host needs no new link or route.
"""

from __future__ import annotations

import contextlib
import socket
import sys
import threading


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def carry(client: socket.socket, target: tuple[str, int]) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(target) as server:
        replies = threading.Thread(target=pump, args=(server, client))
        replies.start()
        pump(client, server)
        replies.join()


def main(listener: socket.socket, target: tuple[str, int]) -> None:
    while True:
        threading.Thread(target=carry, args=(listener.accept()[0], target)).start()


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), (sys.argv[2], int(sys.argv[3])))
