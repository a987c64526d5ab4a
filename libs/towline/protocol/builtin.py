"""What is known of Kubernetes' own kinds without asking a cluster."""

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
