"""Records a node's network traffic, from a Pod on its network, and searches it there.

Loopback is left out: it crosses no network, and a test cluster's etcd may use it in clear.
"""

import contextlib
import json
import subprocess

from tests.deployed.site import idle_pod

_RECORD = """
import json, select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
print("recording", flush=True)
packets = []
while tap in select.select([tap, sys.stdin], [], [])[0]:
    packet, (interface, *_) = tap.recvfrom(1 << 17)
    if interface != "lo":
        packets.append(packet)

def has(packet, sought):
    if isinstance(sought, str):
        return sought.encode() in packet
    start = 40 if packet[0] >> 4 == 6 else (packet[0] & 15) * 4
    return len(packet) > 200 and packet[start + 2 : start + 4] == sought.to_bytes(2, "big")

print(json.dumps([sum(has(p, each) for p in packets) for each in json.load(sys.stdin)]))
"""


@contextlib.contextmanager
def capturing(site, kube):
    """Yields a function that ends the capture, and counts the packets with each text or port."""
    root = {"securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_RAW"]}}}
    pod = idle_pod(kube, "capture", root, hostNetwork=True)
    command = ["kubectl", "exec", "-i", "-n", kube.namespace, pod, "--", "python", "-c", _RECORD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=site.env, text=True, **pipes) as recorder:
        assert recorder.stdout.readline() == "recording\n"
        yield lambda *sought: json.loads(recorder.communicate(json.dumps(sought))[0])
