"""An endpoint at which some other web server answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.contract import names
from runtelemetry.errors import ServiceError
from runtelemetry.stores import open_store

PAGE = b"<!doctype html><p>Welcome<br>"


class _Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.page)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else self.server.page)

    do_GET = do_PUT = do_HEAD = answer  # noqa: N815


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("status", "page"), [(200, PAGE), (200, b""), (404, PAGE), (501, PAGE)])
def test_every_reply_becomes_an_error_of_ours(site, status, page):
    site.status, site.page = status, page
    store = open_store("s3://bucket", f"http://127.0.0.1:{site.server_port}")
    requests = [lambda: store.put("key", b"data"), lambda: store.put("key", b"data", create_only=True)]
    requests += [lambda: list(store.list())] * bool(page) + [lambda: store.head("key")] * (status == 200)
    for request in requests:
        with pytest.raises(ServiceError, match="not that of an S3 store") as raised:
            request()
        assert "Welcome" not in str(raised.value)


@pytest.mark.parametrize("status", [200, 404, 501])
def test_check_says_so(site, status, tmp_path):
    site.status, site.page = status, PAGE
    storage = {"url": "s3://bucket", "endpoint": f"http://127.0.0.1:{site.server_port}"}
    resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "demo"}}
    (tmp_path / "rt.json").write_text(json.dumps(resource | {"spec": {"storage": storage}}))
    result = CliRunner().invoke(app, ["check", "-f", f"{tmp_path}/rt.json"], catch_exceptions=False)
    assert result.exit_code == 1 and "not that of an S3 store" in result.output
