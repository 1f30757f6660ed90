"""Serves ML Metadata's own store over gRPC, since its package has the store but no server.

    metadata_server.py ADDRESS

Each request's bytes go unread to the native function that has the method's name.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from ml_metadata.metadata_store.pywrap.metadata_store_extension import metadata_store as native
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig

CODES = {code.value[0]: code for code in grpc.StatusCode}


class Store(grpc.GenericRpcHandler):
    """Answers every method from one SQLite database in memory."""

    def __init__(self) -> None:
        config = ConnectionConfig(sqlite={})
        self._store = native.CreateMetadataStore(config.SerializeToString(), b"")

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        function = getattr(native, details.method.rpartition("/")[2])

        def call(request: bytes, context: grpc.ServicerContext) -> bytes:
            reply, message, code = function(self._store, request)
            if code:
                context.abort(CODES[code], message.decode())
            return reply

        return grpc.unary_unary_rpc_method_handler(call)


if __name__ == "__main__":
    # One worker, because the store is not safe for threads.
    server = grpc.server(ThreadPoolExecutor(max_workers=1), handlers=[Store()])
    server.add_insecure_port(sys.argv[1])
    server.start()
    print("serving", flush=True)
    server.wait_for_termination()
