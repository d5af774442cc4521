"""Which of a call's values need a source."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from agent_reach import binary
from audit.field_paths import steps_of
from probes.models import Action
from reach_platform.gateway.shaping.data import Tree, tree_of
from reach_platform.gateway.sources import addresses
from reach_platform.gateway.sources.matching import fields_of


class Checked(NamedTuple):
    param: str
    value: Any


def fields_under(data: Any, tree: Tree | None, *, with_names: bool) -> Iterator[Any]:
    """Those that a tree of paths selects. Lists are passed through."""
    if tree is None:
        yield from fields_of(data, with_names=with_names)
    elif isinstance(data, list):
        for item in data:
            yield from fields_under(item, tree, with_names=with_names)
    elif isinstance(data, dict):
        for name, item in data.items():
            if name.casefold() in tree:
                yield from fields_under(item, tree[name.casefold()], with_names=with_names)


def texts_in(value: Any) -> Iterator[str]:
    """With the text of any bytes that are sent."""
    if binary.is_encoded(value):
        with suppress(ValueError):
            yield binary.decode(value).decode()
        value = {name: item for name, item in value.items() if name != "base64"}
    if isinstance(value, dict):
        for name, item in value.items():
            yield name
            yield from texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, str):
        yield from (field for field in fields_of(value) if isinstance(field, str))


def _foreign(found: list[str], action: Action) -> Iterator[str]:
    """A link to the probe's own host is not checked, but one inside it is: the target may redirect there."""
    own = action.probe.kind.own_address()
    for address in found:
        rest = addresses.beyond_host(address, own)
        if rest is None:
            yield address
        else:
            yield from filter(addresses.is_link, addresses.addresses_in(rest.partition("?")[2]))


def addresses_of(action: Action, value: Any) -> Iterator[str]:
    if action.is_write:
        return _foreign([found for text in texts_in(value) for found in addresses.addresses_in(text)], action)
    return _foreign([text.strip() for text in texts_in(value) if addresses.is_link(text)], action)


def checked_values(action: Action, params: dict[str, Any]) -> list[Checked]:
    if action.needs_source is False:
        return []
    named, found = tree_of(map(steps_of, action.needs_source or ())), list[Checked]()
    for param, value in params.items():
        whole = [one for one in fields_under({param: value}, named, with_names=False) if str(one).strip()]
        inside = [one for one in addresses_of(action, value) if not any(one in str(known) for known in whole)]
        found += [Checked(param, one) for one in (*whole, *inside)]
    return list(dict.fromkeys(found))
