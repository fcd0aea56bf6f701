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
from typing import Any, NamedTuple, Self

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


def open_seal(session: str, seal: bytes) -> Sealed:
    """Return what a seal says, and who signed it. Whether to trust that key is for the caller."""
    version = seal[0] if seal else 0
    if version <= SEAL_FORMAT:
        return _verified(session, seal)
    try:
        _verified(session, bytes([SEAL_FORMAT]) + seal[1:])
    except CutscoreError:
        raise NewerReleaseError(f"has format {version}; upgrade cutscore") from None
    raise CutscoreError(f"was signed as format {SEAL_FORMAT}, but says {version}")


def _verified(session: str, seal: bytes) -> Sealed:
    length, digest, public_key, signature = unpack_seal(seal)
    head = Head(length, digest)
    if not is_signed(public_key, signature, _statement(session, head)):
        raise CutscoreError("has a signature that does not match")
    return Sealed(head, public_key)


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
        """Return what bears on these sessions, in values that MessagePack can carry."""
        receipts = self.receipts
        return list(self.public_keys), {s: receipts[s] for s in sessions if s and s in receipts}

    @classmethod
    def unpacked(cls, public_keys: list[bytes], receipts: dict[str, Any]) -> Self:
        held = {s: [Sealed(Head(*head), key) for head, key in own] for s, own in receipts.items()}
        return cls(frozenset(public_keys), held)


NO_TRUST = Trust()


def check_signatures(log: StoredLog, trust: Trust) -> list[str]:
    """Check a log and its amendments against their receipts and seals. Return their signers."""
    seals, signers = list(sealed_heads(log)), []
    heads = {head.length: head for head, _ in seals}
    for receipt, _ in trust.receipts.get(log.session, ()):
        _check_head(heads.get(receipt.length) or head_after(log.records), receipt, "receipt")
    for number, (head, seal) in enumerate(seals):
        name = f"seal of amendment {number}" if number else "seal"
        try:
            sealed, public_key = open_seal(log.session, seal)
        except CutscoreError as fault:
            raise type(fault)(f"its {name} {fault}") from None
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
    for source, value in _with_amendments(_named_receipts(listed(receipts))):
        session, sealed = _open_receipt(value, source)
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


def _named_receipts(given: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each receipt, unchecked, after the place that an error would name."""
    for number, entry in enumerate(given, 1):
        if isinstance(entry, Mapping):
            yield f"receipt {number}", entry
        else:
            values = _json_values(path := file_path(entry, "receipts"))
            yield from ((f"{path}, receipt {n}", value) for n, value in enumerate(values, 1))


def _with_amendments(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Follow each API reply with its amendments, which have receipts of their own."""
    for source, value in named:
        yield source, value
        if isinstance(value, Mapping) and isinstance(amendments := value.get("amendments"), list):
            for amendment in amendments:  # those of an earlier session have none here
                if not isinstance(amendment, Mapping) or amendment.get("receipt", {}) is not None:
                    yield source, amendment


def _open_receipt(value: Any, source: str) -> tuple[str, Sealed]:
    """Return the session that a receipt, or an API reply with one, vouches for, and its seal."""
    is_reply = isinstance(value, Mapping) and "receipt" in value
    receipt = validate(Receipt, value["receipt"] if is_reply else value, source)
    try:
        return receipt.session, open_seal(receipt.session, receipt.seal)
    except CutscoreError as fault:
        raise CutscoreError(f"{source} {fault}") from None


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
