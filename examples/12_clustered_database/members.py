"""What is particular to Valkey: how a member starts, and how to talk to it."""

import base64
import os
import secrets
from typing import Any

from lightkube.models import core_v1
from valkey import Valkey

# Pod 0 of each StatefulSet is its primary. A write is on disk before it is acknowledged, so a
# restart loses none. The latest dump is kept, under this version's name, before it first runs.
START = """
[ ! -e dump.rdb ] || [ -e "before-$VERSION.rdb" ] || ln dump.rdb "before-$VERSION.rdb"
[ "${POD##*-}" = 0 ] || set -- --replicaof "${POD%-*}-0.$SERVICE" 6379
exec valkey-server --appendonly yes --appendfsync always --save '' \\
  --requirepass "$REDISCLI_AUTH" --masterauth "$REDISCLI_AUTH" "$@"
"""
DUMP = 'for primary; do valkey-cli -e -h "$primary" bgsave schedule; done'


def container(name: str, version: str, script: str, *arguments: str) -> core_v1.Container:
    """`name` is that of the database, its Service and its Secret."""
    password = core_v1.EnvVarSource(secretKeyRef=core_v1.SecretKeySelector("password", name))
    pod = core_v1.EnvVarSource(fieldRef=core_v1.ObjectFieldSelector("metadata.name"))
    env = [
        core_v1.EnvVar("REDISCLI_AUTH", valueFrom=password),
        core_v1.EnvVar("POD", valueFrom=pod),
        core_v1.EnvVar("SERVICE", name),
        core_v1.EnvVar("VERSION", version),
    ]
    command = ["sh", "-ec", script, "sh", *arguments]
    return core_v1.Container("db", image=f"valkey/valkey:{version}", command=command, env=env)


def server(name: str, version: str) -> core_v1.Container:
    made = container(name, version, START)
    made.workingDir = "/data"
    made.volumeMounts = [core_v1.VolumeMount(name="data", mountPath="/data")]
    ping = core_v1.ExecAction(["valkey-cli", "-e", "ping"])
    made.readinessProbe = core_v1.Probe(exec=ping, periodSeconds=3, timeoutSeconds=3)
    return made


def password(login: Any) -> str:
    """The one in that Secret, or a new one if there is no Secret yet."""
    return base64.b64decode(login.data["password"]).decode() if login else secrets.token_hex(24)


def in_step(pod: Any, login: Any) -> bool:
    """Whether it is a primary, or a replica that follows its primary."""
    with _connect(pod, login) as member:
        said: Any = member.info("replication")
    return bool(said["role"] == "master" or said["master_link_status"] == "up")


def dump(pod: Any, login: Any) -> None:
    with _connect(pod, login) as member:
        member.save()


def _connect(pod: Any, login: Any) -> Valkey:
    """Where no Pod really runs, VALKEY_ADDRESS names one server that answers for them all."""
    host, _, port = (os.environ.get("VALKEY_ADDRESS") or f"{pod.status.podIP}:6379").rpartition(":")
    return Valkey(host, int(port), username="default", password=password(login), socket_timeout=20)
