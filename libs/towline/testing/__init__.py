"""Testing an operator: `render` needs no cluster, and `Cluster` runs it on a real one.

With pytest, the fixtures `towline_cluster` and `towline_sandbox` are there with no set-up.
"""

from towline.sandbox import Sandbox
from towline.testing.cluster import Cluster
from towline.testing.inputs import InvalidObject
from towline.testing.offline import Rendered, render

__all__ = ["Cluster", "InvalidObject", "Rendered", "Sandbox", "render"]
