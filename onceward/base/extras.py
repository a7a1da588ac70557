"""Packages that only an extra installs."""

import importlib
from importlib.util import find_spec
from types import ModuleType

from onceward.base.errors import ConfigurationError


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import `module`, or say how to install it: `import_extra("boto3", "aws", "Storing blobs in S3")`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{needed_by} needs the module {error.name!r}, which is not installed. "
            f"Install it with: pip install 'onceward[{extra}]'"
        ) from None


def require_extra(package: str, extra: str, needed_by: str) -> None:
    """Raise the error of `import_extra` if the package is missing, without the cost of importing it."""
    if find_spec(package) is None:
        import_extra(package, extra, needed_by)
