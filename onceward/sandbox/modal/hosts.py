"""The hosts that a Modal sandbox may reach, which Modal takes as domains and addresses apart."""

import re
from ipaddress import IPv4Address

from onceward.base.errors import ConfigurationError

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(\*\.)?({_LABEL}\.)+(?!\d+$){_LABEL}"


def split_hosts(hosts: tuple[str, ...]) -> tuple[list[str], list[IPv4Address]]:
    domains = [each for each in hosts if re.fullmatch(_DOMAIN, each)]
    return domains, [_address(each) for each in hosts if each not in domains]


def _address(host: str) -> IPv4Address:
    try:
        return IPv4Address(host)
    except ValueError:
        raise ConfigurationError(
            f"Modal cannot allow the host {host!r}. Give a name like 'api.example.com' or '*.example.com', "
            "or an IPv4 address."
        ) from None
