#!/usr/bin/env bash
# Checks and times the GPU path in under eight minutes, going on past any stage that fails.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
"$python" -c 'import torch; print(torch.cuda.get_device_name())' 2>/dev/null ||
  { echo "This needs a GPU, and torch sees none here." >&2; exit 2; }

report='' status=0
stage() {
  local name=$1 seconds=$2 began=$SECONDS outcome=passed
  shift 2
  timeout --kill-after 3 "$seconds" "$python" "$@"
  case $? in
    0) ;;
    124 | 137) outcome="ran out of time" status=1 ;;
    *) outcome=failed status=1 ;;
  esac
  report+="$name: $outcome after $((SECONDS - began)) s"$'\n'
}

tests=(-m pytest -m gpu --numprocesses logical --maxprocesses 8 --tb short tests/engine/test_gpu.py)
stage "GPU tests" 130 "${tests[@]}" -k "not exactly and not stays"
stage "exact resume" 70 "${tests[@]}" -k exactly
stage "a tensor env stays on the device" 50 "${tests[@]}" -k stays
stage benchmark 210 benchmarks/gpu.py --threads 1 --repeats 2
printf '\n%s' "$report"
exit $status
