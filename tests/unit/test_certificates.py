import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from runtelemetry.certificates import renewed
from testkit.certificates import self_signed

NAMES = ["webhook.ns.svc", "controller.ns.svc"]
NOW = datetime.now(UTC)


@pytest.fixture
def trusts(tmp_path):
    """Whether a client with `before`'s authority completes a handshake with a server that has `after`."""

    def shake_hands(before, after, name=NAMES[1]):
        (tmp_path / "server.pem").write_bytes(after["tls.crt"] + after["tls.key"])
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(tmp_path / "server.pem")
        calling = ssl.create_default_context(cadata=before["ca.crt"].decode())
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client, server = calling.wrap_bio(down, up, server_hostname=name), serving.wrap_bio(up, down, True)
        for side in (client, server):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        try:
            client.do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return True

    return shake_hands


def test_a_fresh_certificate_is_left_alone_and_trusted_by_its_own_authority_only(trusts):
    files = renewed({}, NAMES, NOW)
    assert renewed(files, NAMES, NOW + timedelta(days=200)) == files
    assert trusts(files, files)
    assert not trusts(renewed({}, NAMES, NOW), files)


@pytest.mark.parametrize(("days", "changed"), [(300, set()), (3000, {"ca.crt"})])
def test_an_agent_from_before_a_renewal_trusts_the_new_certificate(trusts, days, changed):
    old = renewed({}, NAMES, NOW - timedelta(days=days))
    new = renewed(old, NAMES, NOW)
    assert {name for name in new if new[name] != old[name]} == {"tls.crt", "tls.key"} | changed
    assert trusts(old, new)
    assert trusts(new, new)


def test_an_authority_without_its_key_serves_on_until_agents_know_ours(trusts):
    certificate, key = self_signed(NAMES[1])
    former = {"ca.crt": certificate, "tls.crt": certificate, "tls.key": key}
    adopted = renewed(former, NAMES[1:], NOW)
    assert (adopted["tls.crt"], renewed(adopted, NAMES[1:], NOW)) == (certificate, adopted)
    assert trusts(former, adopted)
    assert trusts(adopted, adopted)
    later = renewed(adopted, NAMES[1:], NOW + timedelta(hours=12))
    assert x509.load_pem_x509_certificate(later["tls.crt"]).issuer.rfc4514_string() != "CN=test"
    assert trusts(adopted, later)


@pytest.mark.parametrize("damaged", ["ca.crt", "tls.crt"])
def test_a_damaged_file_or_a_new_name_is_mended_under_the_same_authority(trusts, damaged):
    files = renewed({}, NAMES, NOW)
    assert trusts(files, renewed(files | {damaged: b"nonsense"}, NAMES, NOW))
    assert trusts(files, renewed(files, ["other.svc"], NOW), "other.svc")
