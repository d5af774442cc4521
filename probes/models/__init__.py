from probes.models.action import Action
from probes.models.credentials import Credential, Token
from probes.models.probe import Probe, TargetRecord
from probes.models.sealed import Sealed
from probes.models.settings import DEFAULTS, Level, Mode

__all__ = ["DEFAULTS", "Action", "Credential", "Level", "Mode", "Probe", "Sealed", "TargetRecord", "Token"]
