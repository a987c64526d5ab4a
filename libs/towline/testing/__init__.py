"""Testing an operator: `render` needs no cluster, and `Cluster` runs it on a real one.

With pytest, the fixtures `towline_cluster` and `towline_sandbox` are there with no set-up.
"""

from towline.sandbox import Sandbox
from towline.testing.admission import Denied, InvalidObject
from towline.testing.cluster import Cluster
from towline.testing.hooks import Admitted, admit, convert
from towline.testing.offline import Rendered, render
from towline.testing.providers import check_provider
from towline.testing.round_trips import check_round_trips

__all__ = [
    "Admitted",
    "Cluster",
    "Denied",
    "InvalidObject",
    "Rendered",
    "Sandbox",
    "admit",
    "check_provider",
    "check_round_trips",
    "convert",
    "render",
]
