"""The errors that reach a user as one message, with no traceback."""

from typing import Any

from tabiya.core.redaction import redact_secrets


class TabiyaError(Exception):
    """Something outside the user's input failed, such as a service or an engine."""

    exit_code = 1

    def __str__(self) -> str:
        """Return the message without credentials, since it may quote a URL or a library's error."""
        return redact_secrets(super().__str__())


class UnreachableError(TabiyaError):
    """A server does not answer just now. The same call may work later."""


class UserError(TabiyaError):
    """A mistake that the user can cure. The message names the cause and the cure."""

    exit_code = 2


class NotFoundError(UserError):
    """A name or key that the store does not hold."""


class UnusableObjectError(UserError):
    """A stored object's manifest is damaged, unreadable or of a newer format."""


class AccessDeniedError(TabiyaError):
    """The store's server denies a request to these credentials."""


def printable(line: str) -> str:
    """Results and messages quote users' files, which must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def failure_of(error: Exception, role: str) -> dict[str, Any]:
    """As it travels to the runner."""
    cause = str(error) if isinstance(error, TabiyaError) else f"A {role} failed: {error!r}"
    return {"error": redact_secrets(cause), "users_fault": isinstance(error, UserError)}


def error_of(failure: dict[str, Any]) -> TabiyaError:
    return (UserError if failure["users_fault"] else TabiyaError)(failure["error"])
