"""A peer's Ed25519 key: the private half as PEM, and the public half as one word for the config."""

import base64

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

PREFIX = "ed25519:"


def new_key() -> str:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Ed25519PrivateKey.generate().private_bytes(encoding, form, serialization.NoEncryption()).decode()


def private_key(pem: str) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError("is not an unencrypted Ed25519 key in PEM form. Make one with `tmsrd keygen`.")
    return key


def public_word(pem: str) -> str:
    """The public half of a private key."""
    return PREFIX + base64.b64encode(private_key(pem).public_key().public_bytes_raw()).decode()


def public_key(word: str) -> Ed25519PublicKey:
    """The message doesn't quote the word, which may be a private key in the wrong place."""
    try:
        if word.startswith(PREFIX):
            return Ed25519PublicKey.from_public_bytes(base64.b64decode(word.removeprefix(PREFIX), validate=True))
    except ValueError:
        pass
    raise ValueError(f"is not a public key. Paste what `tmsrd keygen` printed: {PREFIX} and 44 more characters.")
