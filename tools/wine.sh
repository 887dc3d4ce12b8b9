#!/usr/bin/env bash
# Runs Windows' Python under Wine, with rlcli installed: tools/wine.sh -m pytest tests/config
# It needs Debian's wine and wine64, and micromamba. The first call installs into .venv-wine.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=${WINE_HOME:-$root/.venv-wine}
site=$home/python/Lib/site-packages

export WINEPREFIX=$home/prefix WINEDEBUG=-all
# NumPy crashes on Wine's own C runtime, and OpenMP makes a NUMA call that Wine lacks.
# ONNX Runtime would start Explorer, which holds on to a test's pipes.
export WINEDLLOVERRIDES="mscoree,mshtml,explorer.exe=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
export KMP_AFFINITY=disabled
unset PYTHONDONTWRITEBYTECODE  # or each process would take a minute to import torch

install() {
  python3 -m pip install --quiet --target "$site" --find-links "$home/wheels" \
    --platform win_amd64 --python-version 3.12 --only-binary=:all: "$@"
}

if [ ! -e "$home/ready" ]; then
  rm -rf "$home"
  micromamba create --yes --quiet --prefix "$home/python" --platform win-64 --channel conda-forge python=3.12
  rm "$home/python/DLLs/_wmi.pyd"  # which Python can do without, and Wine 8 cannot serve
  # Hydra's parser has no wheel.
  python3 -m pip wheel --quiet --no-deps --wheel-dir "$home/wheels" "$root" "antlr4-python3-runtime==4.9.*"
  # pip judges markers as Linux, so it would bring CUDA with torch, and leave colorama out.
  install --no-deps --ignore-requires-python "torch==${TORCH:-2.11.0}" "$home"/wheels/rlcli-*.whl
  mapfile -t core < <(sed -n '/^dependencies/,/^]/s/^ *"\(.*\)",/\1/p' "$root/pyproject.toml" | grep -vE '^(torch|safetensors)')
  # Newer safetensors and hypothesis need a DLL that Wine 8 lacks. This safetensors ends at 3.12.
  install "${core[@]}" safetensors==0.4.3 colorama fsspec networkx sympy tzdata \
    hydra-joblib-launcher "hypothesis<6.140" matplotlib "minari[hdf5]" onnx onnxruntime onnxscript optuna pytest
  # Keep its metadata, and import the code from this folder.
  rm -r "$site/rlcli"
  echo "Z:$root" >"$site/rlcli.pth"
  echo "import _winapi; del _winapi.CopyFile2" >"$site/wine.pth"  # which Wine 8 lacks too
  wine winecfg -v win10
  touch "$home/ready"
fi
wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat
