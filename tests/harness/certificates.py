"""A private authority, and a certificate for loopback."""

import ssl

import trustme


def loopback_tls(folder):
    """A server's context. `folder` gets the authority as ca.pem, and the certificate with its key as server.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return context
