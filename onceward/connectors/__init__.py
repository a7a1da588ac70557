"""Credentials for outside systems: kept in an encrypted vault, and refreshed before they are needed."""

from onceward.connectors.connections import Connection, Connections
from onceward.connectors.connector import ApiKey, ClientCredentials, Connector, OAuth
from onceward.connectors.presets import GitHub, Google, QuickBooks, Slack, Xero
from onceward.connectors.registration import DiscoveredOAuth

__all__ = [
    "ApiKey",
    "ClientCredentials",
    "Connection",
    "Connections",
    "Connector",
    "DiscoveredOAuth",
    "GitHub",
    "Google",
    "OAuth",
    "QuickBooks",
    "Slack",
    "Xero",
]
