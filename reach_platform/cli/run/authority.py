"""A certificate authority for one run. Its key is never written anywhere, and nothing installs it in the system."""

import ipaddress
import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_LIFETIME = timedelta(days=30)  # a coding agent may run for days
_PEM = serialization.Encoding.PEM
_USES = (
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "encipher_only",
    "decipher_only",
)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    def __init__(self) -> None:
        self._key, self._name = (
            ec.generate_private_key(ec.SECP256R1()),
            _name(f"reach run {os.urandom(4).hex()}"),
        )
        self.pem = self._sign(self._name, self._key, is_authority=True)

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: Any, is_authority: bool
    ) -> bytes:
        """With every extension that a strict verifier asks for."""
        now, unused = datetime.now(UTC), dict.fromkeys(_USES, False)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + _LIFETIME,
        )
        uses = x509.KeyUsage(
            digital_signature=True, key_cert_sign=is_authority, crl_sign=is_authority, **unused
        )
        for critical in (x509.BasicConstraints(is_authority, 0 if is_authority else None), uses):
            builder = builder.add_extension(critical, critical=True)
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        for extension in (
            own,
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def context_for(self, hosts: list[str], folder: Path) -> ssl.SSLContext:
        """Python loads a server's key only from a file, so that one is encrypted and removed at once."""
        key, password = ec.generate_private_key(ec.SECP256R1()), os.urandom(16).hex().encode()
        names = x509.SubjectAlternativeName(map(_general_name, hosts or ["localhost"]))
        use = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
        sealed = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
        )
        (file := folder / "server.pem").write_bytes(
            self._sign(_name("reach run"), key, names, use, is_authority=False) + sealed
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file, password=password)
        context.set_alpn_protocols(["http/1.1"])
        file.unlink()
        return context

    def bundle(self) -> bytes:
        """With the roots that the program would have trusted anyway."""
        named = (
            os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
        )
        files = dict.fromkeys(
            [ssl.get_default_verify_paths().cafile or certifi.where(), *filter(None, named)]
        )
        return b"\n".join([self.pem, *(Path(name).read_bytes() for name in files if Path(name).is_file())])
