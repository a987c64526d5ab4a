"""A server's certificate through its life, as the content of one Secret.

Each certificate signs itself, so there is no authority's key to keep or to leak. A renewal has
three steps, with time between them, so that whatever a renderer serves is always trusted:

    half-way through its life      next.crt is made, and joins ca.crt
    every caBundle has had it      next.crt becomes tls.crt; renderers load it as it reaches them
    a day later                    the earlier one leaves ca.crt
"""

import contextlib
import ipaddress
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Files = Mapping[str, bytes]

_CHANGED = "changed"
_CLOCK_SKEW = 3600
_PEM = serialization.Encoding.PEM


def advance(
    files: Files,
    host: str,
    now: float,
    lifetime: float,
    *,
    trusted_for: float,
    in_use: Iterable[bytes] = (),
    settle: float = 60,
    aliases: Iterable[str] = (),
) -> Files:
    """The Secret's content after the step that is due, if one is.

    `trusted_for` is how long every caBundle has been this ca.crt. `in_use` is what those hold: if
    the Secret is lost, the renderers still serve its certificate for a while. A renewed one is
    served once it has been trusted for `settle` seconds. `aliases` are the host's other names.
    """
    current, upcoming = _usable(files, "tls", host, now), _usable(files, "next", host, now)
    trusted = _read(files.get("ca.crt", b""))

    def content(keep: Iterable[x509.Certificate], **pairs: tuple[bytes, bytes]) -> Files:
        result = {_CHANGED: str(int(now)).encode()}
        for stem, (certificate, key) in pairs.items():
            result |= {f"{stem}.crt": certificate, f"{stem}.key": key}
        live = [each.public_bytes(_PEM) for each in keep if _expiry(each) > now]
        bundle = dict.fromkeys([*live, *(certificate for certificate, _ in pairs.values())])
        return result | {"ca.crt": b"".join(bundle)}

    def pair(stem: str) -> tuple[bytes, bytes]:
        return files[f"{stem}.crt"], files[f"{stem}.key"]

    if current is None:
        # With every host so far, two processes that were told different ones come to agree.
        hosts = {
            host,
            *aliases,
            *(name for each in _read(files.get("tls.crt", b"")) for name in _hosts(each)),
        }
        known = [*trusted, *(each for bundle in in_use for each in _read(bundle))]
        return content(known, tls=pair("next") if upcoming else _issue(hosts, now, lifetime))
    if current not in trusted or (upcoming and upcoming not in trusted):
        return content(trusted, tls=pair("tls"), **({"next": pair("next")} if upcoming else {}))
    if upcoming:
        settled = trusted_for >= min(lifetime / 10, settle)
        return content(trusted, tls=pair("next")) if settled else files
    if _expiry(current) - now < lifetime / 2:
        return content(trusted, tls=pair("tls"), next=_issue(_hosts(current), now, lifetime))
    if len(trusted) > 1 and now - changed(files) > min(lifetime, 86400):
        return content((), tls=pair("tls"))
    return files


def _issue(hosts: Iterable[str], now: float, lifetime: float) -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    # A verifier looks a trusted certificate up by its subject, so no two may share one.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"towline-{secrets.token_hex(8)}")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.fromtimestamp(now - _CLOCK_SKEW, UTC),
        not_valid_after=datetime.fromtimestamp(now + lifetime, UTC),
    ).add_extension(x509.BasicConstraints(False, None), critical=True)
    for extension in (
        x509.SubjectAlternativeName(list(map(_general_name, sorted(hosts)))),
        # The servers of a NATS cluster are each other's clients.
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    ):
        builder = builder.add_extension(extension, critical=False)
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM), private


def changed(files: Files) -> int:
    """When the last step was taken."""
    stamp = files.get(_CHANGED, b"")
    return int(stamp) if stamp.isdigit() else 0


def expiry(files: Files) -> float:
    return min(map(_expiry, _read(files.get("tls.crt", b""))), default=0)


def _usable(files: Files, stem: str, host: str, now: float) -> x509.Certificate | None:
    with contextlib.suppress(LookupError, ValueError, TypeError, UnsupportedAlgorithm):
        certificate = _read(files[f"{stem}.crt"])[0]
        key = serialization.load_pem_private_key(files[f"{stem}.key"], None)
        fits = key.public_key() == certificate.public_key()
        if fits and str(_general_name(host).value) in _hosts(certificate):
            return certificate if _expiry(certificate) > now else None
    return None


def _read(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _expiry(certificate: x509.Certificate) -> float:
    return certificate.not_valid_after_utc.timestamp()


def _hosts(certificate: x509.Certificate) -> list[str]:
    names = (e.value for e in certificate.extensions)
    listed = (each for each in names if isinstance(each, x509.SubjectAlternativeName))
    kinds = x509.DNSName | x509.IPAddress
    return [str(name.value) for each in listed for name in each if isinstance(name, kinds)]


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
