"""Running tests/operators/running.py, and playing its outside world."""

import secrets

TARGET = "tests/operators/running.py"


class Running:
    def __init__(self, install, admin, world, services):
        self.group, self._world = f"running-{secrets.token_hex(3)}.example.com", world
        self.tuner, self.patient, self.archive, self.fleet, self.bundle = (
            f"{self.group}/v1/{kind}" for kind in ("Tuner", "Patient", "Archive", "Fleet", "Bundle")
        )
        variables = {"RUNNING_GROUP": self.group, "RUNNING_WORLD": world}
        # One of Bundle's kinds is missing until a Bundle makes it.
        self.towline = install(TARGET, services, wait=False, **variables)
        for name in ("tuner", "patient", "archive", "fleet") if services else ():
            admin.ready("Controller", f"running-{name}", namespace=self.towline.namespace)

    def set(self, kube, state):
        scratch = self._world / "next"
        scratch.write_text(state)
        scratch.replace(self._world / f"{kube.namespace}.state")

    def journal(self, kube):
        path = self._world / f"{kube.namespace}.journal"
        return path.read_text().splitlines() if path.exists() else []

    def restart(self, *services):
        for process in [each for service in services for each in self.towline.all(service)]:
            process.kill()
        for process in [self.towline.start(service) for service in services]:
            process.wait_ready()
