"""The externals of the generated operators, and their provider. Each is a file in a folder.

The file `trouble` says how calls go wrong, if they do:

| refuse  | Every call fails, and does nothing                     |
| lose    | A change is made, and then its call fails              |
| stall   | A call that would make a change never gets that far    |
| hang    | A change is made, and its call never returns           |
"""

import contextlib
import secrets
import threading

from tests.generated.kinds import put
from towline import Model, Provider


class Account(Model):
    name: str
    n: int
    serial: str | None = None


def accounts(parent, prefix, count, n):
    return [Account(name=f"{parent.metadata.name}-{prefix}{i}", n=n) for i in range(count)]


def wait_to_be_killed():
    threading.Event().wait()


class Accounts(Provider[Account]):
    """It trusts what it is given, so any call that is out of place shows."""

    identity = ("name",)

    def __init__(self, folder):
        self._folder = folder

    def observe(self, account):
        if self._trouble() == "refuse":
            raise ConnectionError("refused")
        with contextlib.suppress(FileNotFoundError):
            n, serial = self._path(account).read_text().split()
            return Account(name=account.name, n=int(n), serial=serial)
        return None

    def create(self, account):
        account.serial = secrets.token_hex(4)
        with self._change("create", account):
            put(self._path(account), f"{account.n} {account.serial}")
        return account

    def update(self, account, old):
        with self._change("update", account):
            serial = self._path(account).read_text().split()[1]
            put(self._path(account), f"{account.n} {serial}")
        return account

    def delete(self, account):
        with self._change("delete", account):
            self._path(account).unlink()

    def _path(self, account):
        return self._folder / f"{account.name}.account"

    def _trouble(self):
        return (self._folder / "trouble").read_text()

    @contextlib.contextmanager
    def _change(self, verb, account):
        if (trouble := self._trouble()) == "refuse":
            raise ConnectionError("refused")
        if trouble == "stall":
            wait_to_be_killed()
        with (self._folder / "calls").open("a") as calls:
            calls.write(f"{verb} {account.name} {self._path(account).exists():d}\n")
        yield
        if trouble == "hang":
            wait_to_be_killed()
        if trouble == "lose":
            raise TimeoutError("no answer")
