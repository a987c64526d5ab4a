"""Random manifests of the built-in kinds.

A kind is a base and some features. A feature is a dotted path with the values that it may have,
where None leaves it out. A number in a path is a list's index.
"""

import base64
import copy

LABELS = {"app": "x"}
EMPTY_SELECTORS = [{}, {"matchLabels": {}}, {"matchExpressions": []}, {"matchLabels": LABELS}]
METADATA = {
    "metadata.labels": [None, {}, {"tier": "a"}, {"tier": "b", "team": "c"}],
    "metadata.annotations": [None, {"note": ""}, {"note": "a"}],
}


def under(prefix, features):
    return {f"{prefix}.{path}": values for path, values in features.items()}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def port(number, name=None, protocol=None, key="port", **more):
    given = {key: number, "name": name, "protocol": protocol} | more
    return {k: v for k, v in given.items() if v is not None}


def container_port(*given):
    return port(*given, key="containerPort")


A, B = {"name": "A", "value": "1"}, {"name": "B", "value": ""}
FROM_FIELD = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
SETUP, WARM = ({"name": name, "image": "busybox"} for name in ("setup", "warm"))
CONTAINER = {
    "image": ["nginx:1", "nginx:2", "nginx", "nginx:latest", "registry.test:5000/nginx"],
    "imagePullPolicy": [None, None, "Always", "Never"],
    "args": [None, [], ["--a"]],
    "env": [None, [], [A], [A, B], [B, A], [FROM_FIELD]],
    "ports": [
        None,
        [container_port(80, "http")],
        [container_port(81, "http")],
        [container_port(53, "tcp"), container_port(53, "udp", "UDP")],
        [container_port(53, "udp", "UDP")],
    ],
    "resources": [None, {}, {"requests": {"cpu": 0.5}}, {"limits": {"cpu": "100m"}}],
    "livenessProbe": [
        None,
        {"httpGet": {"port": 80}},
        {"httpGet": {"port": 80}, "periodSeconds": 5},
        {"exec": {"command": ["true"]}},
    ],
    "securityContext": [
        None,
        {},
        {"capabilities": {"add": []}},
        {"capabilities": {"add": ["CHOWN"]}},
    ],
}
POD = under("containers.0", CONTAINER) | {
    "serviceAccountName": [None, None, "", "admin", "viewer"],
    "serviceAccount": [None, None, None, "admin", "viewer"],
    "hostNetwork": [None, False, True],
    "initContainers": [None, [], [SETUP, WARM], [WARM, SETUP]],
    "nodeSelector": [None, {}, {"disk": "ssd"}],
    "tolerations": [None, [], [{"operator": "Exists"}]],
    "volumes": [
        None,
        [{"name": "v"}],
        [{"name": "v", "emptyDir": {}}],
        [{"name": "v", "emptyDir": {"medium": "Memory"}}],
        [{"name": "v", "configMap": {"name": "c"}}],
        [{"name": "v", "secret": {"secretName": "s"}}],
    ],
}
TEMPLATE = under("template.spec", POD) | {"template.metadata.annotations": [None, {}, {"a": "b"}]}


def template(**more):
    return {"metadata": {"labels": LABELS}, "spec": {"containers": [{"name": "app"}]} | more}


def workload(**features):
    base = {"spec": {"selector": {"matchLabels": LABELS}, "template": template()}}
    return base, under("spec", TEMPLATE | {"minReadySeconds": [None, 0, 5]} | features)


def strategies(other, **rolling):
    plain = {"type": "RollingUpdate"}
    return [None, None, {}, plain, plain | {"rollingUpdate": rolling}, *[{"type": other}] * 2]


REPLICAS = [None, 0, 2]
JOB = {"template": template(restartPolicy="Never")}
JOB_FEATURES = TEMPLATE | {
    "parallelism": [None, None, 2],
    "completions": [None, None, 2],
    "backoffLimit": [None, 0],
    "suspend": [None, True],
    "podFailurePolicy": [
        *(None, None),
        {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}}]},
    ],
}
BACKEND = {"service": {"name": "web", "port": {"number": 80}}}
RULES = [None, [], [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]]
RBAC = "rbac.authorization.k8s.io"
PEERS = [None, [], [{}], [{"ports": [{"port": 80}]}]]
SUBJECTS = [None, [], [{"kind": "User", "name": "a"}], [{"kind": "Group", "name": "b"}]]

KINDS = {
    "apps/v1/Deployment": workload(replicas=REPLICAS, strategy=strategies("Recreate", maxSurge=2)),
    "apps/v1/StatefulSet": workload(
        replicas=REPLICAS,
        updateStrategy=strategies("OnDelete", partition=1),
        podManagementPolicy=[None, None, "Parallel"],
        persistentVolumeClaimRetentionPolicy=[None, {"whenDeleted": "Delete"}],
    ),
    "apps/v1/DaemonSet": workload(updateStrategy=strategies("OnDelete", maxUnavailable=2)),
    "apps/v1/ReplicaSet": workload(replicas=REPLICAS),
    "v1/ReplicationController": (
        {"spec": {"template": template()}},
        under("spec", TEMPLATE)
        | {
            "spec.selector": [None, None, LABELS],
            "spec.template.metadata.labels": [LABELS, LABELS | {"v": "2"}, {"app": "y"}],
        },
    ),
    "batch/v1/Job": ({"spec": JOB}, under("spec", JOB_FEATURES)),
    "batch/v1/CronJob": (
        {"spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": JOB}}},
        under("spec.jobTemplate.spec", JOB_FEATURES)
        | {"spec.concurrencyPolicy": [None, "Forbid"], "spec.timeZone": [None, "Etc/UTC"]},
    ),
    "v1/Pod": ({"spec": template()["spec"]}, under("spec", POD)),
    "v1/PodTemplate": ({"template": template()}, TEMPLATE),
    "v1/Service": (
        {},
        under(
            "spec",
            {
                "type": [None, None, "NodePort", "LoadBalancer", "ExternalName"],
                "externalName": [None, "db.example.com"],
                "clusterIP": [None, None, None, "None"],
                "selector": [None, {}, LABELS, LABELS | {"v": "2"}],
                "ports": [
                    [port(80)],
                    [port(81)],
                    [port(80, "http", targetPort=8080)],
                    [port(81, "http")],
                    [port(80, "http"), port(9090, "metrics")],
                    [port(53, "tcp"), port(53, "udp", "UDP")],
                    [port(53, "udp", "UDP")],
                ],
                "sessionAffinity": [None, "ClientIP"],
                "externalTrafficPolicy": [None, None, "Local"],
                "internalTrafficPolicy": [None, "Local"],
                "ipFamilyPolicy": [None, None, "PreferDualStack"],
                "externalIPs": [None, [], ["192.0.2.1"]],
            },
        ),
    ),
    "networking.k8s.io/v1/NetworkPolicy": (
        {},
        {
            "spec.podSelector": EMPTY_SELECTORS,
            "spec.ingress": PEERS,
            "spec.egress": PEERS,
            "spec.policyTypes": [None, None, [], ["Ingress"], ["Egress"]],
        },
    ),
    "networking.k8s.io/v1/Ingress": (
        {},
        {
            "spec.defaultBackend": [BACKEND, {"resource": {"kind": "Bucket", "name": "b"}}],
            "spec.defaultBackend.service.port": [None, {"name": "http"}],
            "spec.ingressClassName": [None, "a"],
            "spec.tls": [None, [], [{}], [{"secretName": "s"}]],
            "spec.rules": [None, [], [{"host": "a.example.com"}]],
        },
    ),
    "v1/ConfigMap": (
        {},
        {
            "data": [None, {}, {"a": ""}, {"a": "1", "b": "2"}],
            "binaryData": [None, {"a": encoded("1")}, {"b": encoded("1"), "c": encoded("2")}],
            "immutable": [None, None, None, False, True],
        },
    ),
    "v1/Secret": (
        {},
        {
            "data": [None, {}, {"username": encoded("first")}, {"password": encoded("second")}],
            "type": [None, None, "kubernetes.io/basic-auth"],
        },
    ),
    "v1/ServiceAccount": (
        {},
        {
            "automountServiceAccountToken": [None, False, True],
            "imagePullSecrets": [None, [], [{"name": "a"}]],
            "secrets": [None, [], [{"name": "a"}], [{"name": "b"}, {"name": "a"}]],
        },
    ),
    "v1/PersistentVolumeClaim": (
        {"spec": {"accessModes": ["ReadWriteOnce"]}},
        {
            "spec.resources.requests.storage": ["1Gi", "1024Mi", "2Gi"],
            "spec.storageClassName": [None, "", "fast"],
            "spec.volumeMode": [None, "Filesystem", "Block"],
        },
    ),
    "v1/LimitRange": (
        {},
        {
            "spec.limits": [
                [],
                [{"type": "PersistentVolumeClaim", "max": {"storage": "1Ti"}}],
                [{"type": "PersistentVolumeClaim", "min": {"storage": 0.5}}],
            ]
        },
    ),
    "autoscaling/v2/HorizontalPodAutoscaler": (
        {"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "w"}}},
        {
            "spec.minReplicas": [None, 2, 5],
            "spec.maxReplicas": [3, 9],
            "spec.metrics": [None, []],
            "spec.behavior": [
                None,
                {},
                {"scaleUp": {"selectPolicy": "Min"}},
                {"scaleDown": {"stabilizationWindowSeconds": 60}},
            ],
        },
    ),
    "policy/v1/PodDisruptionBudget": (
        {},
        {
            "spec.selector": [None, *EMPTY_SELECTORS],
            "spec.minAvailable": [None, 1, "50%"],
            "spec.maxUnavailable": [None, 0, 1],
        },
    ),
    f"{RBAC}/v1/Role": ({}, {"rules": RULES}),
    f"{RBAC}/v1/ClusterRole": ({}, {"rules": RULES}),
    f"{RBAC}/v1/RoleBinding": (
        {"roleRef": {"apiGroup": RBAC, "kind": "Role"}},
        {"roleRef.name": ["a", "b"], "subjects": SUBJECTS},
    ),
    "storage.k8s.io/v1/StorageClass": (
        {"provisioner": "example.com/disk"},
        {
            "parameters": [None, {}, {"kind": "ssd"}],
            "reclaimPolicy": [None, "Retain"],
            "allowVolumeExpansion": [None, False, True],
            "mountOptions": [None, [], ["ro"]],
        },
    ),
}


def features(kind):
    return KINDS[kind][1] | METADATA


def choose(rng, kind):
    return {path: rng.choice(values) for path, values in features(kind).items()}


def vary(rng, kind, choices, most):
    """`choices` with another value for a few features."""
    paths = [*KINDS[kind][1], rng.choice(list(METADATA))]
    varied = dict(choices)
    for path in rng.sample(paths, rng.randint(1, min(most, len(paths)))):
        varied[path] = rng.choice([each for each in features(kind)[path] if each != choices[path]])
    return varied


def build(kind, choices):
    manifest = copy.deepcopy(KINDS[kind][0])
    for path, value in choices.items():
        if value is not None:
            *steps, last = path.split(".")
            holder = manifest
            for step in steps:
                holder = holder[int(step)] if step.isdecimal() else holder.setdefault(step, {})
            holder[last] = copy.deepcopy(value)
    return manifest
