"""A TensorBoard on the node's MinIO that a browser outside the node can open."""

import asyncio
import socket
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from dev import REPOSITORY
from dev.node import Node
from dev.tensorboard import running_tensorboard


def open_page(node: Node, logdir: str) -> str:
    """Returns the page's URL. It runs among the node's processes, and so ends with them."""
    with socket.create_server(("127.0.0.1", 0)) as listener, (node.state / "page.log").open("w") as log:
        server = [sys.executable, "-m", __spec__.name, node.folder, logdir]
        subprocess.Popen(
            ["nsenter", f"--target={node.pid}", "--pid", *server],
            cwd=REPOSITORY,
            stdin=listener,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _forward(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))


async def _serve(node: Node, logdir: str) -> None:
    # A socket stays on the network where it was made, so this one still faces the host.
    listener = socket.socket(fileno=sys.stdin.fileno())
    with node.network(), running_tensorboard(logdir, node.minio.environment) as board:
        server = await asyncio.start_server(partial(_forward, board.port), sock=listener)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Node(Path(sys.argv[1])), sys.argv[2]))
