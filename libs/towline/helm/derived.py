"""What a chart makes from a random value, once a live value has taken that one's place."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping

_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def digests(replaced: Mapping[str, str]) -> dict[str, str]:
    """The digest of each random value, with that of its live one."""
    return {
        hashlib.new(name, random.encode()).hexdigest(): hashlib.new(name, live.encode()).hexdigest()
        for random, live in replaced.items()
        for name in ("sha1", "sha256", "sha512")
    }


def is_signed_by_any(text: str, discarded: Iterable[str]) -> bool:
    """Whether it has a certificate whose authority is in one of those texts."""
    if _CERTIFICATE not in text:
        return False
    from cryptography import x509
    from cryptography.exceptions import InvalidSignature

    def certificates(pem: str) -> list[x509.Certificate]:
        with contextlib.suppress(ValueError):
            return x509.load_pem_x509_certificates(pem.encode())
        return []

    authorities = [found for each in discarded for found in certificates(each)]
    for certificate in certificates(text):
        for authority in authorities:
            with contextlib.suppress(ValueError, TypeError, InvalidSignature):
                certificate.verify_directly_issued_by(authority)
                return True
    return False
