"""The API server's part in admission, for an object that is taken in with no cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from towline.authoring.request import Operation, Request
from towline.authoring.signals import Fail
from towline.documents import Document
from towline.engine.errors import describe
from towline.k8s.keys import key_of
from towline.operators.operator import Operator
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.webhooks import admission, conversion

Json = dict[str, Any]


class InvalidObject(TowlineError):
    """The API server would refuse this object. The message names each field."""


class Denied(InvalidObject):
    """A hook refused this object. `why` is its message."""

    def __init__(self, message: str, why: str) -> None:
        super().__init__(message)
        self.why = why


class OfflineHooks:
    def __init__(self, operators: Sequence[Operator]) -> None:
        self.webhooks = Webhooks(operators)
        self.kinds = {hook.kind.key for hook in self.webhooks.admission}

    def applies_to(self, key: str) -> bool:
        return key in self.kinds or key in self.webhooks.converted

    def run(
        self, role: str, document: Document, request: Request, new: Json | None, old: Json | None
    ) -> Json | None:
        """`new` as that role's hooks leave it. Their warnings are added to the request's."""
        metadata = (new or old or {})["metadata"]
        operation: Operation = "CREATE" if old is None else "DELETE" if new is None else "UPDATE"
        where = {"namespace": metadata.get("namespace", ""), "name": metadata["name"]}
        review = admission.Review(replace(request, operation=operation, **where), new, old)
        scrub = review.scrubber()
        for hook in self.webhooks.admission:
            if hook.role != role or not review.concerns(hook):
                continue
            try:
                review.new = admission.run(self.webhooks, hook, review)
            except Fail as denial:
                why = scrub(denial.why)
                raise Denied(f"{document.source}: {hook} denied it: {why}", why) from None
            except (Exception, SystemExit) as error:
                why = scrub(f"{hook} failed: {describe(error)}")
                if hook.denies_on_error:
                    raise Denied(f"{document.source}: {why}", why) from error
                request.warn(f"{why}; the request was admitted without it")
        request.warnings[:] = map(scrub, request.warnings)
        return review.new

    def convert(self, document: Document, data: Json, api_version: str) -> Json:
        if key_of(data) not in self.webhooks.converted:
            return data | {"apiVersion": api_version}
        try:
            return conversion.convert(self.webhooks, data, api_version)
        except Exception as error:
            why = f"converting it to {api_version} failed: {describe(error)}"
            raise InvalidObject(f"{document.source}: {why}") from error
