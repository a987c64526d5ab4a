"""The OAM operator, allowed to write two more kinds: a workload and a trait."""

from towline.oam import oam_operator

operator = oam_operator(kinds=[("v1", "ConfigMap"), ("policy/v1", "PodDisruptionBudget")])
