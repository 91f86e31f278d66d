#!/bin/sh
# Races the peers that this machine's Python and nvcc have.
set -eu
here="$(cd "$(dirname "$0")" && pwd)"
export PYTHONPATH="$here/python${PYTHONPATH:+:$PYTHONPATH}"
exec "${PYTHON:-python3}" -m peers "$here/kfuse" "$@"
