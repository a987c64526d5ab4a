"""The errors that the sandbox raises."""

from towline.protocol.errors import TowlineError


class SandboxError(TowlineError):
    """A part of the sandbox could not be fetched or started. The message is for the user."""


class PortTakenError(SandboxError):
    """Someone else bound a port between our choosing it and the server's binding it."""
