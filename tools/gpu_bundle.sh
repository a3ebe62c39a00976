# shellcheck shell=bash
# ./dev gpu-bundle: the GPU tests and benchmark as one folder, for a machine that builds nothing.

# shellcheck source=tools/package.sh
source tools/package.sh

gpu_bundle() {
  local bundle=dist/gpu-bundle deps
  deps=$(environment deps)
  bazel build //ops/cuda:library //ops/cuda:backend_test //train:cuda_test //bench/gpu:train
  [[ -n $(bazel cquery --output=files //ops/cuda:library 2>/dev/null) ]] ||
    die "the bundle needs the CUDA toolkit; ./dev cuda installs it"

  rm -rf "$bundle"
  mkdir -p "$bundle"/{bin,lib,examples}
  install bazel-bin/ops/cuda/{liblockstep_cuda.so,backend_test} bazel-bin/train/cuda_test \
    bazel-bin/bench/gpu/train "$bundle/bin"
  copy_libraries "$deps" "$bundle/lib" "$bundle"/bin/*
  "$deps/$(uname -m)-conda-linux-gnu/bin/strip" --strip-unneeded "$bundle"/{bin,lib}/*
  cp examples/{mnist_*,resnet18_synthetic}.yaml "$bundle/examples"
  cp --parents bench/torch_model.py bench/gpu/*.py "$bundle"
  install tools/gpu_run.sh "$bundle/run"
  say "$bundle holds $(du -sm "$bundle" | cut -f1) MiB; copy it to a machine with a GPU and start ./run"
}
