#!/usr/bin/env bash
# Runs a command beside PostgreSQL and Temporal on 127.0.0.1, named in DATABASE_URL and TEMPORAL_ADDRESS.
# Needs Linux, micromamba and python3.   usage: servers.sh COMMAND...
set -euo pipefail

# Not under the home folder, which the user that PostgreSQL runs as may be unable to enter.
prefix=${TMPDIR:-/tmp}/pi-agent-servers-$EUID
mkdir -p "$prefix" && [[ -O $prefix ]]
[[ -x $prefix/env/bin/temporal ]] ||
  micromamba create -y -q -p "$prefix/env" --override-channels -c conda-forge postgresql temporalio-cli
bin=$prefix/env/bin

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
data=$(mktemp -d)
as_owner=()
if ((EUID == 0)); then
  # PostgreSQL refuses to run as root.
  chown nobody "$data"
  as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
pids=()
trap 'kill -INT "${pids[@]}"; wait; rm -rf "$data"' EXIT

port=$(free_port)
(cd "$data" && "${as_owner[@]}" "$bin/initdb" -D db -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null)
(cd "$data" && exec "${as_owner[@]}" "$bin/postgres" -D db -h 127.0.0.1 -p "$port" -k '' -N 200 >log 2>&1) &
pids+=($!)
export DATABASE_URL=postgres://postgres@127.0.0.1:$port/postgres

export TEMPORAL_ADDRESS
TEMPORAL_ADDRESS=127.0.0.1:$(free_port)
"$bin/temporal" server start-dev --ip 127.0.0.1 --port "${TEMPORAL_ADDRESS#*:}" --headless >"$data/temporal.log" 2>&1 &
pids+=($!)

for tries in {60..0}; do
  "$bin/pg_isready" -q -d "$DATABASE_URL" && "$bin/temporal" operator namespace describe -n default >/dev/null 2>&1 && break
  ((tries > 0)) || { cat "$data/log" "$data/temporal.log"; exit 1; }
  sleep 0.5
done
"$@"
