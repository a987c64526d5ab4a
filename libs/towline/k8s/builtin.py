"""What is known of Kubernetes' own kinds without asking a cluster."""

from collections.abc import Iterable

from msgspec import Struct

from towline.k8s.keys import kind_key

_CLUSTER_SCOPED = {
    "": "ComponentStatus Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": (
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration "
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration"
    ),
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}

CLUSTER_SCOPED = frozenset(
    f"{kind}.{group}" if group else kind
    for group, kinds in _CLUSTER_SCOPED.items()
    for kind in kinds.split()
)
"""The keys of the built-in kinds that have no namespace."""

_MORE_GROUPS = [
    "apps",
    "autoscaling",
    "batch",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "policy",
]

GROUPS = frozenset([*_CLUSTER_SCOPED, *_MORE_GROUPS])
"""The API groups that the API server has without a CRD."""

DATALESS_GROUPS = frozenset(
    {
        "autoscaling.k8s.io",
        "cilium.io",
        "gateway.networking.k8s.io",
        "keda.sh",
        "monitoring.coreos.com",
        "monitoring.googleapis.com",
        "networking.istio.io",
        "policy.linkerd.io",
        "projectcontour.io",
        "route.openshift.io",
        "security.istio.io",
        "telemetry.istio.io",
        "traefik.containo.us",
        "traefik.io",
    }
)
"""Custom groups for monitoring, routing and scaling. Their objects are only configuration."""

APIS_KIND = "APIGroupList"
"""A lookup of this kind is answered with the cluster's Apis."""


class Apis(Struct, frozen=True):
    """What a cluster serves."""

    version: str
    kinds: dict[str, dict[str, bool]]
    """By apiVersion and then by kind, whether it is namespaced."""

    def including(self, more: Iterable[tuple[str, str, bool]]) -> "Apis":
        kinds = dict(self.kinds)
        for api_version, kind, namespaced in more:
            kinds[api_version] = {kind: namespaced} | kinds.get(api_version, {})
        return Apis(self.version, kinds)


_SERVED = {
    "v1": (
        "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node "
        "PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController "
        "ResourceQuota Secret Service ServiceAccount"
    ),
    "admissionregistration.k8s.io/v1": (
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
        "ValidatingWebhookConfiguration"
    ),
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "autoscaling/v1": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1": "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io/v1": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": (
        "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass"
    ),
}

BUILT_IN_APIS = Apis("v1.34.0", {}).including(
    (api_version, kind, kind_key(api_version, kind) not in CLUSTER_SCOPED)
    for api_version, kinds in _SERVED.items()
    for kind in kinds.split()
)
"""What a chart is told where there is no cluster."""
