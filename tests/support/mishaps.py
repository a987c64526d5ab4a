"""Running tests/operators/mishaps.py."""

import secrets

from tests.support.installation import SERVICES

TARGET = "tests/operators/mishaps.py"


class Mishaps:
    def __init__(self, install, admin, services=SERVICES, **variables):
        group = f"mishaps-{secrets.token_hex(3)}.example.com"
        self.site, self.chore, self.echo, self.widget = (
            f"{group}/v1/{kind}" for kind in ("Site", "Chore", "Echo", "Widget")
        )
        admin.define(self.widget, "widgets", status=False)
        self.towline = install(TARGET, services, MISHAPS_GROUP=group, **variables)
