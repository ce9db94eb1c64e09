"""TLS certificates for the servers that tests start."""

import ssl

from tidemill_proto.credentials import TlsIdentity


def write_certificate(certificate_path, key_path):
    """Write a self-signed certificate for CERTIFICATE_NAME and its key, both in PEM."""
    identity = TlsIdentity.generate()
    certificate_path.write_text(ssl.DER_cert_to_PEM_cert(identity.certificate))
    key_path.write_bytes(identity.private_key)
