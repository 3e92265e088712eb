#!/usr/bin/env bash
# A real two-node Ray cluster on this Linux machine, for as long as one command runs:
#
#   launch/local-cluster.sh launch/submit.sh train "$PWD/stores/twitch" --out "$PWD/runs/a" --workers 2
#   launch/local-cluster.sh bash
#
# The command gets RAY_ADDRESS, RAY_API_SERVER_ADDRESS and RAY_AUTH_TOKEN, and SECOND_NODE_GROUP,
# the process group and session of the second node. Only the processes started here are stopped.
# NODE_CPUS sets each node's CPUs (1). SECOND_NODE_WRAPPER names a program that starts the second node.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }

state=$(mktemp -d /tmp/inl-ray.XXXXXX) # short, since Ray's socket paths have a length limit
groups=()
stop() {
  for group in "${groups[@]}"; do kill -TERM -- "-$group" 2>/dev/null || true; done
  for _ in $(seq 50); do
    alive=
    for group in "${groups[@]}"; do kill -0 -- "-$group" 2>/dev/null && alive=1; done
    [ -n "$alive" ] || break
    sleep 0.1
  done
  # Each node leads a session. Its workers have groups of their own, and one may hang as it exits.
  for group in "${groups[@]}"; do ps -o pid= -s "$group" | xargs -r kill -KILL 2>/dev/null || true; done
  rm -rf "$state"
}
trap stop EXIT
trap 'exit 130' INT TERM

read -r port dashboard client agent_a agent_b token < <(python -c '
import secrets, socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(5)]
print(*(each.getsockname()[1] for each in held), secrets.token_hex(32))')
export RAY_AUTH_TOKEN=$token GLOO_SOCKET_IFNAME=lo
# Ray posts one report even when told not to, and asks cloud metadata addresses unless this file exists.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
echo '{}' >"$state/ray_bootstrap_config.yaml"

start_node() { # name, then the command
  local log=$state/$1.log
  HOME=$state INL_SCALE_CACHE=${INL_SCALE_CACHE:-$state}/$1 setsid "${@:2}" --block --num-cpus "${NODE_CPUS:-1}" \
    --object-store-memory 200000000 --min-worker-port 0 --max-worker-port 0 >"$log" 2>&1 </dev/null &
  groups+=($!)
  disown # or the shell reports each node that it stops
  for _ in $(seq 600); do
    grep -qs "runtime started" "$log" && return
    kill -0 $! 2>/dev/null || break
    sleep 0.2
  done
  cat "$log" >&2
  exit 1
}
export PYTHONUNBUFFERED=1
start_node head ray start --head --node-ip-address 127.0.0.2 --port "$port" --temp-dir "$state/a" \
  --dashboard-host 127.0.0.1 --dashboard-port "$dashboard" --dashboard-agent-listen-port "$agent_a" \
  --ray-client-server-port "$client"
start_node second ${SECOND_NODE_WRAPPER:+"$SECOND_NODE_WRAPPER"} ray start --address "127.0.0.2:$port" \
  --node-ip-address 127.0.0.3 --dashboard-agent-listen-port "$agent_b" --temp-dir "$state/b"

RAY_ADDRESS=127.0.0.2:$port RAY_API_SERVER_ADDRESS=http://127.0.0.1:$dashboard SECOND_NODE_GROUP=${groups[1]} "$@"
