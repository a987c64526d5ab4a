"""A TLS client that accepts what kubectl and the NATS tools accept, on every Python."""

import ssl


def client_context(ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    """Each is a file. With no `ca`, the system's authorities are trusted. Raises OSError."""
    context = ssl.create_default_context(cafile=ca)
    # Python 3.13 turns both on. The first refuses an authority from a plain `openssl req -x509`;
    # the second lets an intermediate authority be the one that is trusted.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cert:
        context.load_cert_chain(cert, key, password=_no_passphrase)
    return context


def _no_passphrase() -> str:
    raise OSError("the client key is encrypted; give one that has no passphrase")
