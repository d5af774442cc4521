"""Making a receipt: one call's events, and the proof that they are in the log."""

from agent_reach import exact_json, receipts
from audit import archive, heads
from audit.models import Event
from audit.reading import in_order
from audit.tree import Tree


class NoReceipt(Exception):
    pass


def receipt_for(call_id: str, *parts: str) -> str:
    """`parts` are the ids of a plan's calls."""
    events = list(in_order(Event.objects.filter(call_id__in=[call_id, *parts])))
    for fault in filter(None, map(archive.content_fault, events)):  # or this would vouch for a forgery
        raise NoReceipt(f"{fault} An archived event has no receipt; otherwise run `reach audit verify`.")
    if not events or (head := heads.sign_head()) is None:
        raise NoReceipt("No event belongs to that call.")
    tree, nodes = Tree(head["seq"]), dict[str, int]()  # neighbouring events share most of their proofs
    proofs = [
        [nodes.setdefault(node.hex(), len(nodes)) for node in tree.proof(event.seq)] for event in events
    ]
    receipt = {
        "format": receipts.FORMAT,
        "call_id": call_id,
        "events": [{"seq": e.seq, **e.header(), "body": e.data, "digest": e.digest} for e in events],
        "head": head,
        "public_key": heads.public_keys()[0],
        "proofs": proofs,
        "nodes": list(nodes),
    }
    text = exact_json.dumps(
        receipt | {"signature": heads.sign_text(receipts.receipt_text(receipt))}, indent=1
    )
    try:
        receipts.check_receipt(text, heads.public_keys()[0])
    except receipts.InvalidReceipt as error:
        raise NoReceipt(f"{error} Run `reach audit verify`.") from None
    return text
