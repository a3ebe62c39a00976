#!/usr/bin/env bash
# The one command of a GPU bundle. `run --help` lists its options.
set -euo pipefail
bundle=$(dirname "$(realpath "$0")")

# The safe path keeps a checkout in the current folder from taking the place of the bundle's code.
export PYTHONSAFEPATH=1 PYTHONPATH=$bundle${PYTHONPATH:+:$PYTHONPATH}
exec "${PYTHON:-python3}" -m bench.gpu "$@"
