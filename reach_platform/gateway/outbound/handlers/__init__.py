"""Handlers for the probe kinds that need the gateway's own data, such as its people or sessions."""

from probes.models import Probe
from reach_platform.gateway.outbound.handlers.base import Handling
from reach_platform.gateway.outbound.handlers.browser import Browsing
from reach_platform.gateway.outbound.handlers.message import Messaging

_DEFAULT = Handling()
_BY_KIND = {"message": Messaging(), "browser": Browsing()}


def handling(probe: Probe) -> Handling:
    return _BY_KIND.get(probe.type, _DEFAULT)
