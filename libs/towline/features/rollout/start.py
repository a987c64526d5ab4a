"""When a release takes effect: not when it is installed, but when its first renderer is up.

Until then the release before goes on serving, as the old Pods of a Deployment do.
"""

from collections.abc import Sequence

from towline.protocol import marks
from towline.protocol.beats import Beat
from towline.protocol.controller import ControllerResource


def to_serve(controller: ControllerResource, renderers: Sequence[Beat]) -> ControllerResource:
    """The Controller as it is stored if its revision can take over, or else as it is in effect.

    A renderer that says it can't render takes over only from a revision that has no renderer.
    """
    name, earlier = controller.metadata.name, controller.in_effect

    def problems(of: ControllerResource) -> list[str]:
        return [b.problem(name) for b in renderers if b.renders.get(name) == of.spec.revision]

    new = problems(controller)
    return controller if "" in new or (new and not problems(earlier)) else earlier


def installed_note(installed: ControllerResource | None, build: str) -> str:
    """What `install` notes on a Controller: its build, and the release that this is to replace.

    A renderer's build can differ from the installer's, as when it runs in a container with other
    libraries. So whichever release comes next counts as the one that was installed.
    """
    if installed is None or (record := installed.release) is None:
        return f"{build}@"
    done = f"{build}@{record.previous}"
    is_running = (
        record.build == build or installed.metadata.annotations.get(marks.INSTALLED) == done
    )
    return done if is_running else f"{build}@{record.stamp}"


def awaited_build(controller: ControllerResource) -> str:
    """The build that was installed, while the release that it replaces is still on record."""
    build, _, replaces = controller.metadata.annotations.get(marks.INSTALLED, "").partition("@")
    return build if controller.release and controller.release.stamp == replaces else ""


def why_not_started(controller: ControllerResource) -> str:
    """What keeps the release that was installed from taking effect, or "" if it has."""
    record, revision = controller.release, controller.spec.revision
    if record is None:
        return f'no renderer of revision "{revision}" has started'
    if record.revision != revision:
        what = f'revision "{revision}"'
    elif build := awaited_build(controller):
        what = f"the installed build, {build},"
    else:
        return ""
    return f"no working renderer of {what} has started, so {record.name} stays in effect"
