"""The Events that say why a StatefulSet, a Job or a DaemonSet could not create a Pod."""

from collections.abc import Callable

import msgspec

from towline.k8s.keys import ObjectKey, group_of
from towline.k8s.readiness import SILENT_WORKLOADS
from towline.kube.discovery import APIResource
from towline.kube.informer import Stream
from towline.protocol.limits import shorten
from towline.protocol.objects import RawObject
from towline_services.watcher.caching.handler import EventHandler


class PodRefusals(EventHandler):
    """`edited` is called with each workload for which `messages` changes."""

    def __init__(
        self,
        controller: str,
        namespace: str,
        changed: Callable[[], None],
        edited: Callable[[ObjectKey], None],
    ) -> None:
        stream = Stream("v1", "Event", namespace, field_selector="reason=FailedCreate")
        super().__init__(controller, stream, changed)
        self.messages: dict[str, str] = {}
        """The latest, by the workload's uid."""
        self._latest: dict[str, tuple[str, str]] = {}
        """The time and the uid of the Event that gave each."""
        self._unseen: set[str] = set()
        self._edited = edited

    def listing(self, kind: APIResource) -> None:
        super().listing(kind)
        self._unseen = set(self.messages)

    def put(self, stored: RawObject) -> None:
        event = msgspec.json.decode(stored.body)
        about, time = event["involvedObject"], event.get("lastTimestamp") or ""
        group, uid = group_of(about.get("apiVersion", "")), about.get("uid", "")
        key = ObjectKey(group, about.get("kind", ""), stored.meta.namespace, about.get("name", ""))
        self._unseen.discard(uid)
        if key.kind_key in SILENT_WORKLOADS and time >= self._latest.get(uid, ("", ""))[0]:
            self._latest[uid] = time, stored.meta.uid
            # What comes before names the Pod, which for a Job is another one each time.
            message = shorten(event.get("message", "").rpartition(" is forbidden: ")[2])
            if self.messages.get(uid) != message:
                self.messages[uid] = message
                self._edited(key)

    def remove(self, stored: RawObject) -> None:
        uid = msgspec.json.decode(stored.body)["involvedObject"].get("uid", "")
        if self._latest.get(uid, ("", ""))[1] == stored.meta.uid:
            del self.messages[uid], self._latest[uid]

    def listed(self) -> None:
        for uid in self._unseen & self.messages.keys():
            del self.messages[uid], self._latest[uid]
        super().listed()
