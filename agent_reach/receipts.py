"""Checking a receipt. It needs only the gateway's public key. The tree is that of RFC 9162."""

import hashlib
import re
from typing import Any

import simplejson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from agent_reach import exact_json

FORMAT = 1


class InvalidReceipt(ValueError):
    pass


def leaf_hash(seq: int, digest: str, signed_text: str) -> bytes:
    """The keyed digest salts it, so that a neighbour's hash in a proof cannot be matched against guesses."""
    return hashlib.sha256(f"\0{seq}\n{digest}\n{signed_text}".encode(errors="surrogatepass")).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def left_size(size: int) -> int:
    return 1 << (size - 1).bit_length() - 1


def head_text(head: dict[str, Any]) -> str:
    return f"reach head 1\n{head['seq']}\n{head['hash']}\n{head['root']}"


def receipt_text(receipt: dict[str, Any]) -> str:
    return "reach receipt\n" + exact_json.canonical({k: v for k, v in receipt.items() if k != "signature"})


def is_signed_by(public_key: str, text: str, signature: str) -> bool:
    if not re.fullmatch("[0-9a-f]{128}", signature):
        return False
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(
            bytes.fromhex(signature), text.encode()
        )
    except InvalidSignature:
        return False
    return True


def _root(leaf: bytes, index: int, size: int, proof: list[str]) -> bytes:
    if size == 1 and index == 0 and not proof:
        return leaf
    *below, top = proof
    left, sibling = left_size(size), bytes.fromhex(top)
    if index < left:
        return node_hash(_root(leaf, index, left, below), sibling)
    return node_hash(sibling, _root(leaf, index - left, size - left, below))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader could take the first of two keys for the one that was checked."""
    if len(value := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return value


def check_receipt(text: str | bytes, public_key: str) -> dict[str, Any]:
    """Returns the receipt, or raises InvalidReceipt."""
    if not re.fullmatch("[0-9a-fA-F]{64}", public_key := public_key.strip()):
        raise InvalidReceipt("The key must be the 64 characters that `reach audit public-key` prints.")
    try:
        receipt = simplejson.loads(text, parse_float=exact_json.number, object_pairs_hook=_without_repeats)
        fault = _fault(receipt, public_key)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        fault = "This is not a receipt, or it is damaged."
    if fault:
        raise InvalidReceipt(fault)
    return dict(receipt)


def _fault(receipt: Any, public_key: str) -> str | None:
    if receipt["format"] != FORMAT:
        return "This release cannot read a receipt of that format."
    head = receipt["head"]
    # The receipt's own signature shows that no event was left out.
    signed = ((receipt_text(receipt), receipt["signature"]), (head_text(head), head["signature"]))
    if not all(is_signed_by(public_key, text, signature) for text, signature in signed):
        return "It was changed, or was not signed with this key."
    for event, proof in zip(receipt["events"], receipt["proofs"], strict=True):
        header = {name: value for name, value in event.items() if name not in ("seq", "digest", "body")}
        leaf = leaf_hash(
            event["seq"],
            event["digest"],
            f"{exact_json.canonical(header)}\n{exact_json.canonical(event['body'])}",
        )
        path = [receipt["nodes"][place] for place in proof]
        if _root(leaf, event["seq"] - 1, head["seq"], path).hex() != head["root"]:
            return f"Event {event['seq']} is not in the log that the head signs."
    return None
