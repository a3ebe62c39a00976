#!/usr/bin/env bash
# The one command of a GPU bundle.
#
#   run [OPTION...]       every GPU test, then the benchmark with these options
#   run exec COMMAND...   any command, with the bundle's libraries and CUDA's in reach
set -euo pipefail
bundle=$(dirname "$(realpath "$0")")

# PyTorch's wheels bring cuDNN, cuBLASLt and NCCL, in folders that the system does not search.
wheels=$(python3 -c '
import glob, site
print(*(lib for top in site.getsitepackages() for lib in glob.glob(top + "/nvidia/*/lib")), sep=":")
')
export LD_LIBRARY_PATH=$bundle/lib${wheels:+:$wheels}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

if [[ ${1:-} == exec ]]; then
  shift
  exec "$@"
fi

# The tests would skip without a GPU, so start with something that fails and says why.
"$bundle/bin/train" "$bundle/examples/mnist_mlp.yaml" data.dataset=generated_digits max_steps=1 \
  >/dev/null
status=0
for tests in backend_test cuda_test; do
  "$bundle/bin/$tests" --gtest_brief=1 --gtest_filter='-*Emulator*' || status=1
done
PYTHONPATH=$bundle${PYTHONPATH:+:$PYTHONPATH} python3 -m bench.gpu.compare \
  --trainer "$bundle/bin/train" --examples "$bundle/examples" "$@"
exit "$status"
