from reach_platform.accounts.models.agents import Agent, AgentGroupGrant, AgentUserGrant
from reach_platform.accounts.models.directory import DirectoryEntry, DirectoryKey
from reach_platform.accounts.models.keys import Key, OAuthClient, OAuthToken, Session
from reach_platform.accounts.models.people import (
    CHANNELS,
    CHAT_ID_TAKEN,
    DEPARTMENT_PREFIX,
    Department,
    User,
    validate_addresses,
    validate_zone,
)

__all__ = [
    "CHANNELS",
    "CHAT_ID_TAKEN",
    "DEPARTMENT_PREFIX",
    "Agent",
    "AgentGroupGrant",
    "AgentUserGrant",
    "Department",
    "DirectoryEntry",
    "DirectoryKey",
    "Key",
    "OAuthClient",
    "OAuthToken",
    "Session",
    "User",
    "validate_addresses",
    "validate_zone",
]
