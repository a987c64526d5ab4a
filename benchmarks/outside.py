"""The parents of `probed`, each with an external that is always as rendered in place of a probe."""

from benchmarks import workload
from benchmarks.probed import EVERY_SECONDS, App, Status
from towline import Manifest, Model, Operator, Provider


class Account(Model):
    name: str
    greeting: str


class Accounts(Provider[Account]):
    identity = ("name",)

    def __init__(self) -> None:
        self._made: dict[str, Account] = {}

    async def observe(self, account: Account) -> Account | None:
        return self._made.get(account.name)

    async def create(self, account: Account) -> Account:
        self._made[account.name] = account
        return account

    async def update(self, account: Account, old: Account) -> Account:
        return await self.create(account)

    async def delete(self, account: Account) -> None:
        del self._made[account.name]


operator = Operator("outside")
apps = operator.controller(App, resync=0)


@apps.child("v1", "ConfigMap")
def config_map(app: App) -> Manifest:
    return workload.config_map(app.spec.greeting)


@apps.external(Accounts(), every=EVERY_SECONDS)
def account(app: App) -> Account:
    return Account(name=app.metadata.name, greeting=app.spec.greeting)


@apps.status
def status(app: App, account: Account | None) -> Status:
    return Status(greeting=account.greeting if account else "")
