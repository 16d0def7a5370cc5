import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from msgspec.structs import replace

from runtelemetry.agent.process import agent as agent_module
from runtelemetry.agent.process import check_in, worker
from runtelemetry.backoff import Backoff
from runtelemetry.contract.checkin import CheckIn, LiveLimits, Reply
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Console, Controller
from testkit import wait_for
from testkit.certificates import self_signed
from testkit.event_files import NAME, header, write

SERVICE = "localhost"  # The agent looks this up when the address fails.


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])), type=CheckIn)
        self.server.heard.append((self.headers["Authorization"], message))
        self.send_response_only(self.server.status)
        self.end_headers()
        self.wfile.write(msgspec.json.encode(self.server.reply))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(check_in, "SHORTEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(worker, "RETRY", Backoff(0.01, 30))
    certificate, key = self_signed(SERVICE)
    write(tmp_path / "server.pem", certificate, key)
    write(tmp_path / "token", b"first\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.heard, server.reply, server.status = [], Reply(next_seconds=300), 200
        server.address = Controller(
            *server.server_address, SERVICE, certificate.decode(), f"{tmp_path}/token"
        )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_changes_of_health_and_the_end_are_reported_with_a_fresh_token(
    server, start, settings_with, watched, tmp_path
):
    agent = start(settings_with(controller=server.address))
    wait_for(lambda: server.heard)
    (tmp_path / "token").write_text("second")
    write(watched / NAME, header())
    wait_for(lambda: server.heard[-1][1].record.sinks["events"].state == "ok")
    server.reply = replace(server.reply, trainer_exit=TrainerExit(0, 5))
    agent.drain()
    wait_for(lambda: server.heard[-1][1].record.final)
    assert server.heard[-1][1].record.trainer_exit == TrainerExit(0, 5)
    assert (server.heard[0][0], server.heard[-1][0]) == ("Bearer first", "Bearer second")
    assert len(server.heard) <= 7


def test_limits_reach_the_relays_once_the_controller_is_back(server, start, settings_with, tmp_path):
    server.status, server.reply = 503, Reply(limits=LiveLimits(console_lines_per_second=5), next_seconds=0)
    start(settings_with(controller=server.address, console=Console(), storage=None))
    wait_for(lambda: len(server.heard) >= 2)
    live = tmp_path / "console/live.json"
    assert not live.exists()
    server.status = 200
    wait_for(lambda: live.read_bytes() == b'{"consoleLinesPerSecond":5.0}', ignoring=FileNotFoundError)
    server.reply = replace(server.reply, limits=LiveLimits(console_lines_per_second=2))
    wait_for(lambda: live.read_bytes() == b'{"consoleLinesPerSecond":2.0}')


def test_a_controller_that_was_installed_again_at_another_address_is_found_by_name(
    server, start, settings_with
):
    start(settings_with(controller=replace(server.address, host="127.0.0.2")))
    assert wait_for(lambda: server.heard)[0][0] == "Bearer first"


def test_an_impostor_gets_no_token_and_delivery_goes_on(
    server, start, settings_with, watched, monkeypatch, caplog
):
    monkeypatch.setattr(agent_module, "CLOSING_SECONDS", 0.2)
    write(watched / NAME, header())
    agent = start(settings_with(controller=replace(server.address, server_name="127.0.0.1")))
    wait_for(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    assert agent.drain().sinks["events"].state == "ok"
    assert server.heard == []
