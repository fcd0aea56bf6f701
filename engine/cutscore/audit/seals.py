"""Sign the end of a log, and check such signatures against the keys and receipts one trusts.

A hash chain alone does not reveal a log that was rewritten or shortened. This module loads no
numba, so that the commands which manage keys start quickly.
"""

import hmac
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from cutscore.arguments import FileName, OneOrMany, file_errors, file_path, listed
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_schemas.stored.amendments import sealed_heads
from cutscore_schemas.stored.log import Head, StoredLog, head_after
from cutscore_schemas.stored.seal import SEAL_FORMAT, Receipt, key_id, pack_seal, unpack_seal
from cutscore_schemas.validation import validate

MAX_KEY_FILE_BYTES = 2**20
MAX_RECEIPT_FILE_BYTES = 2**28
PUBLIC_KEY_BYTES = 32

PublicKeys = OneOrMany[FileName | bytes]  # PEM files, or raw keys
Receipts = OneOrMany[FileName | Mapping[str, Any]]  # JSON files, or what they would hold

_PUBLIC_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")


class Signer:
    """Signs with a private key. Ed25519 draws nothing at random, so signing is pure."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self.sign = key.sign
        self.public_key = key.public_key().public_bytes_raw()
        self.id = key_id(self.public_key)
        # For the keyed hashes of open logs. It reveals nothing of the key.
        self.tag_secret = hmac.digest(key.private_bytes_raw(), b"cutscore tags 1", "sha256")

    def seal(self, session: str, head: Head) -> bytes:
        return pack_seal(*head, self.public_key, self.sign(_statement(session, head)))


class Sealed(NamedTuple):
    head: Head
    public_key: bytes


def open_seal(session: str, seal: bytes, name: str = "its seal") -> Sealed:
    """Return what a seal says, and who signed it. Whether to trust that key is for the caller."""
    version, sealed = seal[0] if seal else 0, None
    with suppress(CutscoreError):
        length, digest, public_key, signature = unpack_seal(bytes([SEAL_FORMAT]) + seal[1:])
        sealed = Sealed(Head(length, digest), public_key)
    if sealed and version and is_signed(public_key, signature, _statement(session, sealed.head)):
        if version == SEAL_FORMAT:
            return sealed
        raise CutscoreError(f"{name} was signed as format {SEAL_FORMAT}, but says {version}")
    if version > SEAL_FORMAT:
        raise NewerReleaseError(f"{name} has format {version}; upgrade cutscore")
    fault = "has a signature that does not match" if sealed and version else "cannot be read"
    raise CutscoreError(f"{name} {fault}")


def is_signed(public_key: bytes, signature: bytes, statement: bytes) -> bool:
    """Check a signature with libsodium, which takes 60% of the time that OpenSSL does."""
    try:
        VerifyKey(public_key).verify(statement, signature)
    except CryptoError:
        return False
    return True


def _statement(session: str, head: Head) -> bytes:
    return f"cutscore seal 1\n{head.length}\n{head.digest.hex()}\n{session}".encode()


class Trust(NamedTuple):
    """What the auditor holds that did not come with the logs."""

    public_keys: frozenset[bytes] = frozenset()
    receipts: Mapping[str, Sequence[Sealed]] = MappingProxyType({})  # of a log or its amendments

    def vouches_for(self, session: str, length: int, signer: str | None) -> bool:
        """Whether a session that has passed `check_signatures` is known to be genuine.

        A receipt vouches for what it covers, and for amendments that its own key has signed.
        """
        return bool(self.public_keys) or any(
            head.length == length or key_id(public_key) == signer
            for head, public_key in self.receipts.get(session, ())
        )

    def packed(self, sessions: Iterable[str | None]) -> tuple[list[bytes], dict[str, Any]]:
        """Return what bears on these sessions, for a worker to `msgspec.convert` back."""
        receipts = self.receipts
        return list(self.public_keys), {s: receipts[s] for s in sessions if s and s in receipts}


NO_TRUST = Trust()


def check_signatures(log: StoredLog, trust: Trust) -> list[str]:
    """Check a log and its amendments against their receipts and seals. Return their signers."""
    seals, signers = list(sealed_heads(log)), []
    heads = {head.length: head for head, _ in seals}
    for receipt, _ in trust.receipts.get(log.session, ()):
        _check_head(heads.get(receipt.length) or head_after(log.records), receipt, "receipt")
    for number, (head, seal) in enumerate(seals):
        name = f"seal of amendment {number}" if number else "seal"
        sealed, public_key = open_seal(log.session, seal, f"its {name}")
        _check_head(head, sealed, name)
        signer, what = key_id(public_key), f"amendment {number}" if number else "it"
        if trust.public_keys and public_key not in trust.public_keys:
            raise CutscoreError(f"{what} is sealed by key {signer}, which is not a trusted key")
        signers.append(signer)
    return signers


def _check_head(head: Head, signed: Head, signed_in: str) -> None:
    if head.length != signed.length:
        raise CutscoreError(
            f"the log has {head.length} events, but its {signed_in} {signed.length}"
        )
    if head.digest != signed.digest:
        raise CutscoreError(f"the log does not end with the hash in its {signed_in}")


def read_trust(public_key: PublicKeys = None, receipts: Receipts = None) -> Trust:
    """Read public keys and receipts, checking the signature of each receipt."""
    keys: set[bytes] = set()
    for key in listed(public_key):
        is_raw = isinstance(key, bytes) and len(key) == PUBLIC_KEY_BYTES
        keys.update([key] if is_raw else read_public_keys(file_path(key, "public_key")))
    held = defaultdict[str, dict[int, Sealed]](dict)  # by length
    for source, value in _receipts(listed(receipts)):
        receipt = validate(Receipt, value, source)
        sealed = open_seal(session := receipt.session, receipt.seal, source)
        if held[session].setdefault(sealed.head.length, sealed).head != sealed.head:
            raise CutscoreError(f"{source}: two receipts for session {session!r} differ")
    return Trust(frozenset(keys), {session: [*own.values()] for session, own in held.items()})


def read_public_keys(path: Path) -> list[bytes]:
    """Return the raw bytes of each Ed25519 public key in a PEM file."""
    blocks = _PUBLIC_BLOCK.findall(read_key_file(path))
    with suppress(ValueError, UnsupportedAlgorithm):
        keys = list(map(load_pem_public_key, blocks))
        raw = [key.public_bytes_raw() for key in keys if isinstance(key, Ed25519PublicKey)]
        if raw and len(raw) == len(keys):
            return raw
    raise CutscoreError(
        f"{path}: expected Ed25519 public keys in PEM form, as `cutscore key public` prints them"
    )


def load_signer(path: Path) -> Signer:
    text = read_key_file(path)
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_private_key(text, None), Ed25519PrivateKey):
            return Signer(key)
    raise CutscoreError(f"{path}: expected an Ed25519 private key in PEM form, with no password")


def read_key_file(path: Path) -> bytes:
    with file_errors(), path.open("rb") as file:
        return file.read(MAX_KEY_FILE_BYTES)


def _receipts(given: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each receipt, unchecked, after the place that an error would name."""
    for number, entry in enumerate(given, 1):
        if isinstance(entry, Mapping):
            yield from _within(entry, f"receipt {number}")
        else:
            for n, value in enumerate(_json_values(path := file_path(entry, "receipts")), 1):
                yield from _within(value, f"{path}, receipt {n}")


def _within(value: Any, source: str) -> Iterator[tuple[str, Any]]:
    """Yield a receipt, or that of an API reply and those of its amendments."""
    reply = value if isinstance(value, Mapping) else {}
    yield source, reply.get("receipt", value)
    for amendment in listed(reply.get("amendments")):  # those of an earlier session have none here
        if not isinstance(amendment, Mapping) or amendment.get("receipt", {}) is not None:
            yield from _within(amendment, source)


def _json_values(path: Path) -> list[Any]:
    """Read a file that holds one JSON value, an array of them, or one to a line."""
    with file_errors():
        if path.stat().st_size > MAX_RECEIPT_FILE_BYTES:
            limit = MAX_RECEIPT_FILE_BYTES >> 20
            raise CutscoreError(f"{path}: larger than the limit of {limit} MiB")
        text = path.read_bytes()
    try:
        try:
            values = json.loads(text)
        except json.JSONDecodeError:
            values = [json.loads(line) for line in text.splitlines() if line.strip()]
    except (ValueError, RecursionError):
        raise CutscoreError(f"{path}: expected receipts as JSON or JSON Lines") from None
    if not values:
        raise CutscoreError(f"{path}: holds no receipt")
    return values if isinstance(values, list) else [values]
