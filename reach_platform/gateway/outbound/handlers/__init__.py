"""Handlers for the probe kinds that need the gateway's own data, such as its people or sessions."""

from probes.models import Probe
from reach_platform.gateway.outbound.handlers.base import ProbeHandler
from reach_platform.gateway.outbound.handlers.browser import BrowserHandler
from reach_platform.gateway.outbound.handlers.message import MessageHandler

_DEFAULT = ProbeHandler()
_BY_KIND = {"message": MessageHandler(), "browser": BrowserHandler()}


def handler_for(probe: Probe) -> ProbeHandler:
    return _BY_KIND.get(probe.type, _DEFAULT)
