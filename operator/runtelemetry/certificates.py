"""The one certificate of the webhook and the controller, made and renewed in a Secret that they share.

A running agent trusts the authority that it was admitted with, and nobody can tell it of another. So the
authority keeps its key and its name for ever, and only its dates are renewed.
"""

import asyncio
import base64
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import cast

import aiohttp
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from runtelemetry import kube

log = logging.getLogger(__name__)

Files = Mapping[str, bytes]

_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name.from_rfc4514_string("CN=runtelemetry-authority")
_SERVER = x509.Name.from_rfc4514_string("CN=runtelemetry")
_AUTHORITY_LIFE, _SERVER_LIFE = timedelta(days=3650), timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)
_SERVED = ("ca.crt", "tls.crt", "tls.key")
_REFRESH_SECONDS = 10


def renewed(files: Files, server_names: Sequence[str], now: datetime) -> Files:
    """A Secret's files, with whatever is missing or has under a third of its life left made anew."""
    files = dict(files)
    key = _key_in(files.get("ca.key", b""))
    if key is None:
        key = ec.generate_private_key(ec.SECP256R1())
        files["ca.key"] = _key_as_pem(key)
    # Release 0.1.0 threw its authority's key away. That authority stays trusted beside ours, and its
    # certificate is served until it is due, by when the agents that know only that one have long ended.
    trusted = _certificates_in(files.get("ca.crt", b""))
    ours = [each for each in trusted if each.public_key() == key.public_key()]
    if not ours or _is_due(ours[0], now):
        others = [each for each in trusted if each not in ours and each.not_valid_after_utc > now]
        files["ca.crt"] = b"".join(each.public_bytes(_PEM) for each in (_authority(key, now), *others))
    served = _certificates_in(files.get("tls.crt", b""))
    is_whole = served and trusted and files.get("tls.key") and set(server_names) <= _names_on(served[0])
    if not is_whole or _is_due(served[0], now):
        server_key = ec.generate_private_key(ec.SECP256R1())
        files["tls.crt"] = _server(server_key, key, server_names, now).public_bytes(_PEM)
        files["tls.key"] = _key_as_pem(server_key)
    return files


async def get_or_renew(api: kube.Api, namespace: str, name: str, server_names: Sequence[str]) -> Files:
    """Of several servers that try at once, one wins, and the others read what it wrote."""
    collection = f"/api/v1/namespaces/{namespace}/secrets"
    while True:
        stored = await api.get(f"{collection}/{name}")
        secret = stored or {"metadata": {"name": name}, "type": "kubernetes.io/tls"}
        old = {file: base64.b64decode(text) for file, text in (secret.get("data") or {}).items()}
        new = renewed(old, server_names, datetime.now(UTC))
        if new == old:
            return old
        secret = secret | {"data": {file: base64.b64encode(text).decode() for file, text in new.items()}}
        try:
            await (
                api.request("PUT", f"{collection}/{name}", secret)
                if stored
                else api.create(collection, secret)
            )
            log.info("wrote a certificate to the Secret %s", name)
        except kube.ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise


@asynccontextmanager
async def in_folder(api: kube.Api, cert_dir: Path | None) -> AsyncIterator[Path]:
    """A folder that always holds a current certificate: `cert_dir`, or else one that follows the Secret."""
    if cert_dir:
        yield cert_dir
        return
    with tempfile.TemporaryDirectory() as folder:
        is_filled = asyncio.Event()
        namespace, name, server_names = (
            os.environ[f"RUNTELEMETRY_{each}"] for each in ("NAMESPACE", "CERTIFICATE_SECRET", "SERVER_NAMES")
        )

        async def follow() -> None:
            while True:
                try:
                    files = await get_or_renew(api, namespace, name, server_names.split(","))
                    for file in _SERVED:
                        Path(folder, file).write_bytes(files[file])
                    is_filled.set()
                except (kube.ApiError, aiohttp.ClientError, OSError) as error:
                    log.warning("cannot keep the certificate in the Secret %s: %r", name, error)
                await asyncio.sleep(_REFRESH_SECONDS if is_filled.is_set() else 1)

        following = asyncio.create_task(follow())
        try:
            await is_filled.wait()
            yield Path(folder)
        finally:
            following.cancel()


def _certificates_in(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _key_in(pem: bytes) -> ec.EllipticCurvePrivateKey | None:
    try:
        return cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(pem, None))
    except ValueError:
        return None


def _key_as_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _is_due(certificate: x509.Certificate, now: datetime) -> bool:
    end = certificate.not_valid_after_utc
    return end - now < (end - certificate.not_valid_before_utc) / 3


def _names_on(certificate: x509.Certificate) -> set[str]:
    lists = (each.value for each in certificate.extensions)
    return {name.value for each in lists if isinstance(each, x509.SubjectAlternativeName) for name in each}


def _unsigned(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, life: timedelta
) -> x509.CertificateBuilder:
    public, serial = key.public_key(), x509.random_serial_number()
    builder = x509.CertificateBuilder(_AUTHORITY, subject, public, serial, now - _CLOCK_SKEW, now + life)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _authority(key: ec.EllipticCurvePrivateKey, now: datetime) -> x509.Certificate:
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    return (
        _unsigned(_AUTHORITY, key, now, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )


def _server(
    key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, names: Sequence[str], now: datetime
) -> x509.Certificate:
    return (
        _unsigned(_SERVER, key, now, _SERVER_LIFE)
        .add_extension(x509.SubjectAlternativeName(list(map(x509.DNSName, names))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
