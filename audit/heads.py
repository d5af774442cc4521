"""Signed heads: a statement, under Ed25519, of what the log was at one event."""

import re
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings

from agent_reach import exact_json
from agent_reach.receipts import head_text, is_signed_by
from audit import mirror, tree
from audit.models import Checkpoint, Head
from audit.signing import is_signed, sign

# Only letters, digits and single spaces, which no chat service takes for markup.
# Mail may wrap the line anywhere, and quote it.
_LINE = re.compile(r"head[\s>]+(\d{1,18})[\s>]((?:[\s>]*[0-9a-f]){16,256})")


@cache
def _private_keys() -> list[Ed25519PrivateKey]:
    seeds = (bytes.fromhex(sign("ed25519", "", key=key)) for key in settings.REACH_SIGNING_KEYS)
    return [Ed25519PrivateKey.from_private_bytes(seed) for seed in seeds]


@cache
def public_keys() -> list[str]:
    """The first is the one in use."""
    return [key.public_key().public_bytes_raw().hex() for key in _private_keys()]


def sign_text(text: str) -> str:
    return _private_keys()[0].sign(text.encode()).hex()


def sign_head() -> dict[str, Any] | None:
    if (now := Head.objects.get()).seq == 0:
        return None
    tree.extend(now.seq)
    head: dict[str, Any] = {"seq": now.seq, "hash": now.hash, "root": tree.Tree(now.seq).root().hex()}
    head["signature"] = sign_text(head_text(head))
    if not Checkpoint.objects.filter(seq=now.seq).exists():
        Checkpoint.objects.bulk_create([Checkpoint(**head)], ignore_conflicts=True)
        mirror.append(exact_json.dumps(head))
    return head


def is_genuine(head: dict[str, Any]) -> bool:
    if not head.get("root"):  # from before Ed25519
        return is_signed("checkpoint", f"{head['seq']}:{head['hash']}", head["signature"])
    return any(is_signed_by(key, head_text(head), head["signature"]) for key in public_keys())


def as_line(head: dict[str, Any]) -> str:
    return "head {seq} {hash} {root} {signature}".format(**head)


def found_in(text: str) -> list[dict[str, Any]]:
    """Raises ValueError for one that is cut short, which must not pass for checked."""
    found = []
    for seq, spaced in _LINE.findall(text):
        if len(digits := re.sub(r"[\s>]", "", spaced)) < 256:
            raise ValueError(f"The head at event {seq} is cut short or damaged.")
        found.append(
            {"seq": int(seq), "hash": digits[:64], "root": digits[64:128], "signature": digits[128:]}
        )
    return found
