"""Everything that Towline needs to run, started at once in one temporary directory."""

from pathlib import Path
from typing import TYPE_CHECKING

from towline.sandbox import choice
from towline.sandbox.control_plane import ControlPlane
from towline.sandbox.jaeger import Jaeger
from towline.sandbox.nats import NatsServer
from towline.sandbox.part import Part

if TYPE_CHECKING:
    from towline.sandbox.kubelet import Kubelet


class Sandbox(Part):
    """A private control plane, NATS and, if asked for, Jaeger.

    with Sandbox(jaeger=True) as sandbox:
        subprocess.run(["towline", "run", "app.py"], env=os.environ | sandbox.env)
    """

    cluster: ControlPlane
    nats: NatsServer
    jaeger: Jaeger | None
    """None also if it was asked for and this machine can't run it."""

    def __init__(
        self,
        *,
        controller_manager: bool = True,
        kubelet: bool = True,
        jaeger: bool = False,
        audit: bool = False,
    ) -> None:
        self._options = {"controller_manager": controller_manager, "audit": audit}
        self._with_jaeger = jaeger
        self._with_kubelet = kubelet
        self._kubelet: Kubelet | None = None

    @property
    def kubeconfig(self) -> Path:
        return self.cluster.kubeconfig

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a process at this sandbox."""
        tracing = self.jaeger.env if self.jaeger else {}
        return {"KUBECONFIG": str(self.kubeconfig), "NATS_URL": self.nats.url, **tracing}

    def _start(self) -> None:
        self.cluster, self.nats = choice.control_plane_and_nats(**self._options)
        self.jaeger = choice.jaeger() if self._with_jaeger else None
        self._start_parts(self.cluster, self.nats, *([self.jaeger] if self.jaeger else []))
        if self._with_kubelet:
            from towline.sandbox.kubelet import Kubelet  # aiohttp is slow to import

            self._kubelet = Kubelet(self.cluster)

    def _stop(self) -> None:
        kubelet, self._kubelet = self._kubelet, None
        try:
            if kubelet:
                kubelet.stop()
        finally:
            super()._stop()
