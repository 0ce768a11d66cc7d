#!/usr/bin/env bash
# Runs each client scenario of the conformance suite in NODE_MODULES by itself. Needs Node 24.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# Enterprise token exchange is not implemented.
expected=auth/cross-app-access-complete-flow
cargo build --features full --example mcp-conformance
client=${CARGO_TARGET_DIR:-target}/debug/examples/mcp-conformance
suite() { node -r ./tests/mcp/loopback.cjs "$NODE_MODULES/.bin/conformance" "$@"; }

passed=0
for scenario in $(suite list --client | awk '$1 == "-" { print $2 }'); do
  if output=$(suite client --command "$client" --scenario "$scenario" 2>&1); then
    passed=$((passed + 1))
  elif [[ $scenario != "$expected" ]]; then
    printf '%s failed:\n%s\n' "$scenario" "$(tail -n 30 <<<"$output")"
  fi
done
echo "$passed scenarios passed"
((passed >= 25))
