"""What the webhook and the controller share as servers: TLS that follows its files, probes and metrics."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

log = logging.getLogger(__name__)

_RELOAD_SECONDS = 2


class _Certificate:
    """Hands each new connection the newest certificate that loaded."""

    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._contents = self._read()
        self.listening = self._current = self._load()
        self.listening.sni_callback = self._choose

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0  # no client of ours resumes a session
        context.load_cert_chain(*self._files)
        return context

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _default: object) -> None:
        connection.context = self._current

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                if (contents := self._read()) != self._contents:
                    self._contents = contents
                    self._current = self._load()
                    log.info("loaded a new certificate")
            except OSError as error:
                log.warning("keeping the previous certificate: %s", error)


@asynccontextmanager
async def _listen(
    app: web.Application, port: int, tls: ssl.SSLContext | None = None, backlog: int = 128
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await web.TCPSite(runner, port=port, ssl_context=tls, backlog=backlog).start()
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serve_tls(
    app: web.Application, port: int, cert_dir: Path, backlog: int = 1024
) -> AsyncIterator[None]:
    """`backlog` also bounds how many connections are accepted in one turn of the event loop."""
    certificate = _Certificate(cert_dir)
    following = asyncio.create_task(certificate.follow())
    try:
        async with _listen(app, port, certificate.listening, backlog):
            yield
    finally:
        following.cancel()


@asynccontextmanager
async def serve_probes(
    port: int, is_ready: Callable[[], bool], registry: CollectorRegistry = REGISTRY
) -> AsyncIterator[None]:
    """Serve /healthz, /readyz and /metrics over plain HTTP."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_ready() else web.Response(status=503, text="not ready")

    app = web.Application()
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    async with _listen(app, port):
        yield
