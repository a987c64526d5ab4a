"""Who logs in to the NATS of deploy/, and the Secret that holds each one's password."""

from towline.protocol.controller import ControllerResource
from towline.protocol.names import token

ACCOUNT = "towline-nats"
"""The ServiceAccount that keeps those Secrets."""

RENDERER = "towline.dev/renderer"
"""On a Controller whose target has several operators, the one that their renderer is named for."""

RENDERER_PREFIX = "renderer_"


def renderer(operator: str) -> str:
    return RENDERER_PREFIX + token(operator)


def renderer_of(controller: ControllerResource) -> str:
    return renderer(controller.metadata.annotations.get(RENDERER, controller.spec.operator))


def secret(user: str) -> str:
    return token(f"towline-nats-{user.replace('_', '-')}")


def acting_as(service: str, user: str | None) -> str:
    """The name in a process's inbox and beats: that of its NATS user, if that is one of ours."""
    ours = user == "watcher" or (user or "").startswith(RENDERER_PREFIX)
    return user if user and ours else service
