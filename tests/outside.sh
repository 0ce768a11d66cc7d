#!/usr/bin/env bash
# Runs the ignored tests, after installing and starting the outside programs that they need.
# Needs Debian, micromamba, python3 with venv, curl and flock. The first run downloads about 1 GB.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

pwsh=${XDG_CACHE_HOME:-$HOME/.cache}/pi-agent/powershell
[[ -x $pwsh/bin/pwsh ]] || micromamba create -y -q -p "$pwsh" --override-channels -c conda-forge powershell
export PATH=$PATH:$pwsh/bin DOTNET_ROOT=$pwsh/lib/dotnet DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 POWERSHELL_TELEMETRY_OPTOUT=1

node=${XDG_CACHE_HOME:-$HOME/.cache}/pi-agent/node
[[ -x $node/bin/node ]] || micromamba create -y -q -p "$node" --override-channels -c conda-forge nodejs=24
export PATH=$node/bin:$PATH NODE_MODULES=$node/packages/node_modules
npm install --silent --no-audit --no-fund --prefix "$node/packages" \
  @modelcontextprotocol/{server-everything@2026.8.31,server-filesystem@2026.8.31,sdk@1.32.3,conformance@0.1.16} \
  @earendil-works/pi-coding-agent@1.11.0 playwright-core@1.64.1
tests/mcp/conformance.sh

if [[ ! -x /usr/bin/chromium ]]; then
  if ((EUID == 0)); then as_root=(); else as_root=(sudo); fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
fi
cargo build --features full --example web_chat
node tests/web_chat.mjs "${CARGO_TARGET_DIR:-target}/debug/examples/web_chat"

cargo test --all-features --doc deployment
tests/cluster/servers.sh cargo test --all-features --test cluster -- --ignored --test-threads 1

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
started=$(tests/live-model/start.sh "$port")
server=$(sed -n 's/^PID=//p' <<<"$started")
trap 'kill "$server"' EXIT

LIVE_MODEL_URL=http://127.0.0.1:$port cargo test --features full --tests -- --ignored --test-threads 1
