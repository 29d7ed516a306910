#!/usr/bin/env bash
# The step of action.yml. It builds this checkout on first use, with the runner's Node, and runs `lint`.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
args=(lint --format github)

fail() {
  echo "::error title=hcloud-warden::$1"
  exit 2
}

add_flag() {
  case $2 in
    true) args+=("--$1") ;;
    false) ;;
    *) fail "The input $1 must be true or false." ;;
  esac
}

add_flag strict "$INPUT_STRICT"
add_flag fail-on-empty "$INPUT_FAIL_ON_EMPTY"

paths=()
INPUT_VALUES=${INPUT_VALUES:-}
while read -r path; do
  if [[ -n $path ]]; then paths+=("$path"); fi
done <<<"${INPUT_PATHS//$'\r'/}"
while read -r path; do
  if [[ -n $path ]]; then args+=("--values=$path"); fi
done <<<"${INPUT_VALUES//$'\r'/}"
[[ ${#paths[@]} -gt 0 ]] || fail "The input paths is empty. Give a file or a folder on each line."

if [[ ! -f $root/dist/main.js ]]; then
  node "$root/scripts/ensure-dependencies.mjs"
  node "$root/scripts/build.mjs"
fi
exec node "$root/dist/main.js" "${args[@]}" -- "${paths[@]}"
