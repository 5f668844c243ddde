"""What goes wrong, as exceptions whose fields are those of the command's `--json` messages."""

from collections.abc import Mapping
from typing import Any


class Error(Exception):
    """A model was refused, a tool failed, or a run ended with a status."""

    def __init__(
        self,
        message: str,
        *,
        cause: str | None = None,
        node: str | None = None,
        operator: str | None = None,
        remedy: str | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message if cause or not remedy else f"{message}\n  help: {remedy}")
        self.cause = cause or message
        self.node = node
        """The name of the node at fault."""
        self.operator = operator
        self.remedy = remedy
        self.status = status
        """What the C returns, or would return on any input."""


class RefusedError(Error):
    """The model, its data or an option is invalid, or asks for something that kilnc does not support."""


class DefinitionError(RefusedError, ValueError):
    """A function with `linalg_structured_op` is no op."""


class StatusError(RefusedError):
    """A run ends with a status."""


class ToolError(Error):
    """A file could not be read or written, or another program failed."""


class MismatchError(Error):
    """A result differs from its reference."""


class InternalError(Error):
    """A fault in kilnc itself."""


def from_message(message: Mapping[str, Any]) -> Error:
    kinds = {"system": ToolError, "mismatch": MismatchError, "internal": InternalError}
    node = message["node"] or {}
    return kinds.get(message["kind"], StatusError if message["status"] else RefusedError)(
        message["message"],
        cause=message["cause"],
        node=node.get("name"),
        operator=node.get("operator"),
        remedy=message["remedy"],
        status=message["status"],
    )
