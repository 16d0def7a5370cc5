"""What the fakes of Google's gRPC services share."""

from concurrent.futures import ThreadPoolExecutor

import grpc


class GrpcServer:
    """It has its address from the start, and serves within a `with` block."""

    def __init__(self, address, handler, options=()):
        self._server = grpc.server(ThreadPoolExecutor(8), handlers=[handler], options=options)
        port = self._server.add_insecure_port(address)
        self.address = f"{address.rpartition(':')[0]}:{port}"
        self.endpoint = f"http://{self.address}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
