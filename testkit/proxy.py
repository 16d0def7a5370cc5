"""Stands before a store, counts what is sent to it, and lets a test interfere with any request."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from testkit.http import Response, serving

_HOP_BY_HOP = ("connection", "expect", "transfer-encoding")


class Proxy:
    def __init__(self, upstream):
        self.endpoint = ""
        self.requests = []  # (method, target)
        self.payload_bytes = 0  # the bodies of requests, the protocol's own XML and JSON included
        # Replace it with `lambda request: ...`, which may call `forward`, and gives a Response or None.
        self.handle = self.forward
        self._upstream = upstream.removeprefix("http://")
        self._lock = threading.Lock()

    def respond(self, request):
        with self._lock:
            self.requests.append((request.method, request.target))
            self.payload_bytes += len(request.body)
        return self.handle(request)

    def forward(self, request):
        # The Host header goes on unchanged, since it is signed.
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _HOP_BY_HOP}
        with closing(HTTPConnection(self._upstream)) as connection:
            with suppress(ConnectionError):  # a server may refuse a request before it has read the body
                connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            kept = {name: value for name, value in reply.getheaders() if name.lower() not in _HOP_BY_HOP}
            return Response(reply.status, reply.read(), kept)


def refusal(status, code):
    """An error in S3's form. Google's SDK goes by the status alone."""
    return Response(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


@contextmanager
def proxying(upstream):
    proxy = Proxy(upstream)
    with serving(proxy.respond) as proxy.endpoint:
        yield proxy
