#!/bin/sh
# Prints the Secret that NATS and the services need, with new random passwords:
#
#   deploy/nats-passwords.sh | kubectl create --namespace towline-system -f -
set -eu

cat <<YAML
apiVersion: v1
kind: Secret
metadata:
  name: towline-nats
stringData:
YAML
for user in watcher renderer applier status-patcher route; do
    # The letter keeps NATS from reading the password as a number.
    random=$(od -An -N24 -tx1 /dev/urandom)
    echo "  $user: p$(echo "$random" | tr -d ' \n')"
done
