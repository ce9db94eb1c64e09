"""Cluster credentials: generation, storage and lookup of the token and TLS keys.

A token has a secret, which authenticates the client, and the coordinator's certificate, which
authenticates the server. The embedded cluster's token has only the secret.
"""

import base64
import json
import os
import secrets
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

DEFAULT_ADDRESS = "127.0.0.1:7070"
# Every certificate has this name. Peers are identified by pinned certificate, not by host name.
CERTIFICATE_NAME = "tidemill"
TOKEN_PREFIX = "tm1_"
TOKEN_VARIABLE = "TIDEMILL_TOKEN"
TOKEN_FILE_VARIABLE = "TIDEMILL_TOKEN_FILE"

_SECRET_BYTES = 32
_KEYS_FILE = "keys.json"
_KEYS_VERSION = 1
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


class CredentialError(Exception):
    """A token or key is missing or invalid. The message includes advice, and no secret."""


@dataclass(frozen=True)
class TlsIdentity:
    """A server's self-signed certificate in DER, and its key in PEM."""

    certificate: bytes = field(repr=False)
    private_key: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        # Imported lazily: the embedded cluster needs no certificate, and must start quickly.
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)])
        certificate = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            # The certificate is pinned and is rotated with the token. An expiry date would only
            # let clock skew stop the cluster.
            .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
            .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
            .add_extension(
                x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), critical=False
            )
            .sign(key, hashes.SHA256())
        )
        return cls(
            certificate.public_bytes(serialization.Encoding.DER),
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            ),
        )


@dataclass(frozen=True)
class Token:
    secret: bytes = field(repr=False)
    certificate: bytes = field(default=b"", repr=False)

    @classmethod
    def generate(cls, certificate: bytes = b"") -> Self:
        return cls(secrets.token_bytes(_SECRET_BYTES), certificate)

    def encode(self) -> str:
        packed = base64.urlsafe_b64encode(self.certificate + self.secret)
        return TOKEN_PREFIX + packed.decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> Self:
        # Terminals and email wrap long lines.
        text = "".join(text.split())
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(TOKEN_PREFIX) + "==")
            token = cls(packed[-_SECRET_BYTES:], packed[:-_SECRET_BYTES])
            if token.certificate:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
                    cadata=token.certificate
                )
            if len(token.secret) == _SECRET_BYTES and token.encode() == text:
                return token
        except ValueError, ssl.SSLError:
            pass
        raise CredentialError(
            f"The token is invalid or truncated. It starts with {TOKEN_PREFIX} and has no spaces: "
            "copy all that `tidemill token --state DIR` prints on the coordinator's machine."
        )


@dataclass(frozen=True)
class ClusterKeys:
    """The coordinator's token and TLS identity, stored in one file for atomic replacement."""

    token: Token
    identity: TlsIdentity

    @classmethod
    def generate(cls) -> Self:
        identity = TlsIdentity.generate()
        return cls(Token.generate(identity.certificate), identity)

    def encode(self) -> str:
        stored = {
            "version": _KEYS_VERSION,
            "token": self.token.encode(),
            "private_key": self.identity.private_key.decode(),
        }
        return json.dumps(stored)

    @classmethod
    def decode(cls, text: str | bytes, source: str) -> Self:
        """`source` names the origin of `text` in error messages."""
        try:
            stored = json.loads(text)
            if stored["version"] != _KEYS_VERSION:
                raise CredentialError(
                    f"{source} is from another version of Tidemill. Use that one."
                )
            token = Token.decode(stored["token"])
            return cls(token, TlsIdentity(token.certificate, stored["private_key"].encode()))
        except ValueError, LookupError, TypeError:
            raise CredentialError(
                f"{source} is corrupt. Remove it, and the coordinator will generate a new token."
            ) from None

    def write(self, state_directory: Path) -> None:
        write_private_file(state_directory / _KEYS_FILE, self.encode())

    @classmethod
    def create(cls, state_directory: Path) -> Self:
        """Generate keys and write them to `state_directory`, replacing any existing ones."""
        keys = cls.generate()
        keys.write(state_directory)
        return keys

    @classmethod
    def read(cls, state_directory: Path) -> Self:
        path = state_directory / _KEYS_FILE
        try:
            return cls.decode(path.read_bytes(), str(path))
        except FileNotFoundError:
            raise CredentialError(
                f"{state_directory} contains no keys. "
                f"`tidemill coordinator --state {state_directory}` generates them."
            ) from None
        except OSError as error:
            raise CredentialError(f"Cannot read {path}: {error.strerror}.") from None

    @classmethod
    def read_or_create(cls, state_directory: Path) -> Self:
        return (
            cls.read(state_directory)
            if (state_directory / _KEYS_FILE).exists()
            else cls.create(state_directory)
        )


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file that only this account can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete_on_close=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)


class NoLocalCoordinatorError(CredentialError):
    """No token is configured, and this account has no discovery file for the address."""


def write_discovery_file(address: str, state_directory: Path) -> None:
    """Record `state_directory`, so that `find_token(address)` works for this account."""
    write_private_file(_get_discovery_path(address), str(state_directory.resolve()))


def remove_discovery_file(address: str) -> None:
    _get_discovery_path(address).unlink(missing_ok=True)


def find_token(address: str, explicit_token: str | None = None) -> Token:
    """Return the token from `explicit_token`, the environment or the discovery file, in order."""
    if text := explicit_token or os.environ.get(TOKEN_VARIABLE):
        return Token.decode(text)
    if path := os.environ.get(TOKEN_FILE_VARIABLE):
        try:
            return Token.decode(Path(path).read_text(errors="replace"))
        except OSError as error:
            raise CredentialError(
                f"Cannot read {path}, which {TOKEN_FILE_VARIABLE} names: {error.strerror}."
            ) from None
    advice = f"set {TOKEN_VARIABLE} to what `tidemill token --state DIR` prints on its machine"
    local_addresses = [
        entry for entry in split_addresses(address) if entry.rpartition(":")[0] in _LOOPBACK_HOSTS
    ]
    if not local_addresses:
        raise CredentialError(f"To reach the coordinator at {address}, {advice}.")
    for local_address in local_addresses:
        with suppress(OSError):
            return ClusterKeys.read(Path(_get_discovery_path(local_address).read_text())).token
    raise NoLocalCoordinatorError(
        f"This account runs no coordinator at {address}. Start one with "
        f"`tidemill coordinator --state DIR`, or if one is there, {advice}."
    )


def split_addresses(addresses: str) -> list[str]:
    """Return the distinct entries of a comma-separated list. A `unix:` path is never split."""
    if addresses.startswith("unix:"):
        return [addresses]
    return list(dict.fromkeys(address.strip() for address in addresses.split(",")))


def _get_discovery_path(address: str) -> Path:
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_home, "tidemill", f"port-{address.rpartition(':')[2]}")
