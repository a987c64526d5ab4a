"""A story's code as the Python file that an author would have written."""

import re

from tests.generated.stories import names

_HEAD = """import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path

from tests.generated import kinds
from tests.generated.kinds import GROUP, Inner, Outer, Status
from towline import Manifest, Observed, Operator, Rollout, Selector, Wait
{accounts}
OUTSIDE = Path(os.environ["OUTSIDE"], "{home}")
limit = int(os.environ["LIMIT_{home}"])
operator = Operator("{home}")
"""
_ACCOUNTS = "from tests.generated.accounts import Account, Accounts, accounts\n"
_INPUTS = {
    "a": (None, "parent.spec.a"),
    "b": (None, "parent.spec.b"),
    "limit": (None, None),
    "tally": (None, "kinds.tally_of(parent)"),
    "peers": ("list[Observed]", "len(peers)"),
    "health": ("int", None),
    "answer": ("int", None),
    "note": ("Observed", 'int(note["data"]["n"])'),
    "memo": ("Observed", 'int(memo["data"]["n"])'),
    "echo": ("Observed", 'echo["status"]["n"]'),
    "ledger": ("Account", "ledger.n"),
    "due": ("datetime | None", "kinds.number_of(due)"),
}
"""For each name, its parameter's type, and how the number is read."""
_KINDS = {
    "claim": '"v1", "PersistentVolumeClaim", strategy="recreate", ready=lambda _: True',
    "set": '"apps/v1", "StatefulSet", ready=lambda _: True',
    "password": '"v1", "Secret"',
    "copy": '"v1", "Secret"',
    "config": '"v1", "ConfigMap"',
    "widget": 'GROUP, "Widget", ready=lambda _: True',
    "echo": 'GROUP, "Widget", precious=False',
    "nested": 'GROUP, "Inner"',
    "account": "Accounts(OUTSIDE), every=1",
}


def source(code, home):
    """`home` names the operator, and the one namespace that it serves."""
    accounts = _ACCOUNTS * any(each.has_provider for each in (code, code.inner or code))
    parts = [_HEAD.format(home=home, accounts=accounts), *_Controller(code, "outer", home).parts()]
    if code.inner:
        parts += _Controller(code.inner, "inner", home).parts()
    return "\n\n".join(parts)


class _Controller:
    def __init__(self, code, name, home):
        self._code, self._name, self._home = code, name, home

    def parts(self):
        code = self._code
        yield self._declaration()
        yield self._function('related("v1", "ConfigMap")', "tick", "str", ['return "tick"'])
        if "peers" in code.outside:
            body = ['return Selector("peer")']
            yield self._function('related("v1", "ConfigMap")', "peers", "Selector", body)
        if "health" in code.outside:
            body = ['return int((OUTSIDE / "health").read_text())']
            yield self._function("probe(every=1)", "health", "int", body)
        if "due" in code.outside:
            body = ['at = tick["data"].get("alarm")']
            body += ["return at and datetime.fromtimestamp(float(at), UTC)"]
            takes = ["tick: Observed"]
            yield self._function("schedule", "due", "datetime | None", body, takes=takes)
        yield from (self._value(*each) for each in code.values if each[0] != "tally")
        yield from map(self._slot, code.slots)
        if code.sweep:
            body = ['return Selector({"backup-of": parent.metadata.name})']
            yield self._function('related("v1", "Secret")', "backups", "Selector", body)
            body = [
                f'return [e for e in backups if int(e["metadata"]["name"][-1]) >= {code.sweep}]'
            ]
            takes = ["backups: list[Observed]"]
            yield self._function(
                "delete(backups)", "sweep", "list[Observed]", body, code.sweep, takes
            )
        if code.patch:
            body = ['return f"{parent.metadata.name}-board0"']
            yield self._function('related("v1", "ConfigMap")', "board", "str", body)
            body, takes = [f"return kinds.config({code.patch})"], ["board: Observed"]
            yield self._function("patch(board)", "post", "Manifest", body, code.patch, takes)
        if code.finalizer:
            body = ['(OUTSIDE / f"{parent.metadata.name}-database0").unlink(missing_ok=True)']
            yield self._function("finalizer", "drop", "None", body)
        yield self._status()

    def _declaration(self):
        code, name = self._code, self._name
        options = [name.title(), f'namespaces=["{self._home}"]']
        if name == "outer":
            options += [f'selector="{"typo," * code.typo}!retired"', f'on_leave="{code.on_leave}"']
        options += ["rollout=Rollout(batch=1, timeout=600)"] * code.paced
        retire = f'{name}.retire("v1", "PersistentVolumeClaim")\n' * code.retires_claims
        retire += f"{name}.retire(Accounts(OUTSIDE))\n" * code.retires_accounts
        return f"{name} = operator.controller({', '.join(options)})\n{retire}"

    def _function(self, decorator, name, returns, body, reads="", takes=()):
        inputs = {each: _INPUTS[each] for each in names(reads)}
        parameters = [f"parent: {self._name.title()}", *takes]
        parameters += [f"{each}: {type_}" for each, (type_, _) in inputs.items() if type_]
        lines = [f"{each} = {number}" for each, (_, number) in inputs.items() if number] + body
        head = f"@{self._name}.{decorator}\ndef {name}({', '.join(parameters)}) -> {returns}:\n"
        return head + "".join(f"    {line}\n" for line in lines)

    def _value(self, name, text):
        if name == "answer":
            body = [f'return min({text}, int((OUTSIDE / "quota").read_text()))']
            return self._function("step", name, "int", body, text)
        if name == "ledger":
            body = [f'return accounts(parent, "ledger", 1, {text})[0]']
            return self._function(f"external({_KINDS['account']})", name, "Account", body, text)
        kind = "widget" if name == "echo" else "config"
        body = [f'return kinds.members(parent, "{name}", 1, kinds.{kind}({text}))[0]']
        decorator = f"child({_KINDS.get(name, _KINDS[kind])})"
        return self._function(decorator, name, "Manifest", body, text)

    def _slot(self, slot):
        options = [_KINDS[slot.kind]] + [f'after=["{slot.after}"]'] * bool(slot.after)
        options += [f"precious={slot.precious}"] * (slot.precious is not None)
        options += ["keep=True"] * slot.keep + ["max_unavailable=1"] * bool(slot.max_unavailable)
        body = [f"if not {slot.gate}:", '    raise Wait("the gate is shut")'] * bool(slot.gate)
        members, takes = f'kinds.members(parent, "{slot.prefix}", {slot.count}, ', []
        reads = f"{slot.count} {slot.shape} {slot.gate}"
        if slot.kind == "account":
            body += [f'return accounts(parent, "{slot.prefix}", {slot.count}, {slot.shape})']
            decorator = f"external({', '.join(options)})"
            return self._function(decorator, slot.name, "list[Account]", body, reads)
        if slot.kind == "password":
            body += [f"return kinds.passwords({members}{{}}), {slot.shape}, {slot.name})"]
            takes = [f"{slot.name}: list[Observed]"]
        else:
            maker = "stateful_set" if slot.kind == "set" else slot.kind
            body += [f"return {members}kinds.{maker}({slot.shape}))"]
        decorator = f"child({', '.join(options)})"
        return self._function(decorator, slot.name, "list[Manifest]", body, reads, takes)

    def _status(self):
        """A status function never waits, so it reads what may be absent with care."""
        code, tally = self._code, dict(self._code.values).get("tally", "")
        seen = ["limit", *(each for each in code.outside if each in ("peers", "health", "due"))]
        seen += ["answer"] * ("quota" in code.outside)
        takes = ["tick: Observed | None"]
        has_ledger = "ledger" in dict(code.values)
        for name in names(*seen, tally, "ledger" * has_ledger):
            if type_ := _INPUTS[name][0]:
                takes.append(f"{name}: {type_}{' | None' * (name not in ('peers', 'due'))}")
        numbers = ['int(tick["data"]["n"])', *(f"int({_as_read(each)})" for each in seen)]
        careful = "with contextlib.suppress(TypeError, LookupError, AttributeError, Wait):"
        body = ["status = Status(tally=parent.status and parent.status.tally)"]
        body += [careful, f"    status.tally = int({_as_read(tally)})"] * bool(tally)
        body += ["status.serial = ledger and ledger.serial"] * has_ledger
        body += [careful, f'    status.seen = str(["{code.mark}", {", ".join(numbers)}])']
        return self._function("status", "status", "Status", [*body, "return status"], takes=takes)


def _as_read(expression):
    return re.sub("[a-z]+", lambda name: _INPUTS.get(name[0], ("", ""))[1] or name[0], expression)
