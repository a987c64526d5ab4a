"""A throwaway certificate authority with one server and one client certificate."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Certificates:
    """PEM files. The server's is valid for 127.0.0.1 and localhost."""

    ca: Path
    server_cert: Path
    server_key: Path
    client_cert: Path
    client_key: Path

    @classmethod
    def create(cls, directory: Path, *, client_name: str = "towline") -> Self:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

        directory.mkdir(parents=True, exist_ok=True)
        now = datetime.now(UTC)
        ca_name = "Towline sandbox CA"
        ca_key = ec.generate_private_key(ec.SECP256R1())

        def named(name: str) -> x509.Name:
            return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])

        def sign(
            file: str, name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
        ) -> Path:
            builder = x509.CertificateBuilder(
                issuer_name=named(ca_name),
                subject_name=named(name),
                public_key=key.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=now - timedelta(days=1),
                not_valid_after=now + timedelta(days=365),
            ).add_extension(x509.BasicConstraints(key is ca_key, None), critical=True)
            # Python 3.13 verifies strictly, and wants both identifiers and the CA's key usage.
            for extension in (
                x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
                *extensions,
            ):
                builder = builder.add_extension(extension, critical=False)
            certificate = builder.sign(ca_key, hashes.SHA256())
            path = directory / f"{file}.crt"
            path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
            return path

        def issue(file: str, name: str, *extensions: x509.ExtensionType) -> tuple[Path, Path]:
            key = ec.generate_private_key(ec.SECP256R1())
            pem = key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
            key_file = write_private(directory / f"{file}.key", pem.decode())
            return sign(file, name, key, *extensions), key_file

        signs_certificates = x509.KeyUsage(
            key_cert_sign=True,
            crl_sign=True,
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        loopback = x509.SubjectAlternativeName(
            [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        )
        client, server = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
        return cls(
            sign("ca", ca_name, ca_key, signs_certificates),
            # The servers of a NATS cluster are also each other's clients.
            *issue("server", "localhost", loopback, x509.ExtendedKeyUsage([server, client])),
            *issue("client", client_name, x509.ExtendedKeyUsage([client])),
        )


def write_private(path: Path, text: str) -> Path:
    """Write a file that only its owner can read."""
    path.touch(mode=0o600)
    path.write_text(text)
    return path
