"""All the hooks of one target. They share a renderer, and so an address and a certificate."""

import functools
from collections.abc import Sequence

from towline.authoring.model import DefinitionError
from towline.authoring.resource import Resource, resource_info
from towline.k8s.keys import kind_key
from towline.operators.hooks import AdmissionHook
from towline.operators.operator import Operator, contents
from towline.protocol.names import digest


class Webhooks:
    """False if there are none. Making one raises DefinitionError for a mistake in them."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.operators = sorted(operator.name for operator in operators)
        self.name = min(self.operators, default="")
        declared = [contents(operator).hooks for operator in operators]
        self.admission = [hook for each in declared for hook in each.admission]
        self.converters = {
            pair: function for each in declared for pair, function in each.conversions().items()
        }
        for hook in self.admission:
            hook.inputs  # noqa: B018
        self.programs = [program for each in operators for program in contents(each).programs]
        served = [program.parent_type for program in self.programs]
        for cls in (cls for pair in self.converters for cls in pair):
            for older in resource_info(cls).also_served:
                if isinstance(older, type) and older in served:
                    raise DefinitionError(
                        f"a controller takes the stored version, {cls.__name__}, and not "
                        f"{older.__name__}"
                    )
        stored = (a for a, b in self.converters if b in resource_info(a).also_served)
        self.converted: dict[str, type[Resource]] = {_key(cls): cls for cls in stored}
        """The stored class of each kind that has converters, by the kind's key."""

    def __bool__(self) -> bool:
        return bool(self.admission or self.converters)

    def stored_class(self, hook: AdmissionHook) -> type[Resource] | None:
        """That of the hook's kind, if it is one of the operator's own."""
        parents = (p.parent_type for p in self.programs if p.spec.parent.key == hook.kind.key)
        return self.converted.get(hook.kind.key) or next(filter(None, parents), hook.cls)

    @property
    def converted_crds(self) -> list[str]:
        infos = map(resource_info, self.converted.values())
        return sorted(f"{info.plural}.{info.group}" for info in infos)

    @property
    def classes(self) -> list[type[Resource]]:
        """The kinds that the hooks define, each by its stored class as far as they know it."""
        named = [*self.converted.values(), *(h.cls for h in self.admission if h.cls is not None)]
        return list(dict.fromkeys(named))


@functools.cache
def short(hook_name: str) -> str:
    """What stands for a hook in a path."""
    return digest(hook_name)[:8]


def _key(cls: type[Resource]) -> str:
    info = resource_info(cls)
    return kind_key(info.api_version, info.kind)
