# shellcheck shell=bash
# ./dev gpu-bundle [FOLDER]: the GPU tests and benchmark as one archive, for a machine that builds nothing.

# shellcheck source=tools/package.sh
source tools/package.sh

assemble_gpu_bundle() {
  local bundle=$1 deps patchelf file unused
  deps=$(environment deps) patchelf=$(environment packaging)/bin/patchelf
  mkdir -p "$bundle"/{bin,lib,lockstep}
  install bazel-bin/ops/cuda/{backend,attention}_test bazel-bin/graph/fuse_kernels_test \
    bazel-bin/train/cuda_test bazel-bin/bench/gpu/driver "$bundle/bin"
  install bazel-bin/ops/cuda/liblockstep_cuda.so "$bundle/lib"
  # A folder is linked whole, so the programs name libraries that they never call, gRPC among them.
  for file in "$bundle"/bin/* "$bundle/lib/liblockstep_cuda.so"; do
    for unused in $(ldd --unused "$file" | grep -o "$deps/lib/[^ ]*"); do
      "$patchelf" --remove-needed "${unused##*/}" "$file"
    done
  done
  copy_libraries "$deps" "$bundle/lib" "$bundle"/{bin,lib}/*
  # ICU's tables would be a third of the archive. Without them it still reads UTF-8, as all files here are.
  for file in "$bundle"/lib/libicudata.so.*; do
    echo "const char icudt${file##*.}_dat[64] = {0};" |
      "$deps/bin/gcc" -x c -shared -nostdlib -o "$file" -
  done
  "$deps/$(uname -m)-conda-linux-gnu/bin/strip" --strip-unneeded "$bundle"/{bin,lib}/*
  # With no LD_LIBRARY_PATH for these libraries, PyTorch keeps its own.
  for file in "$bundle"/bin/* "$bundle/lib/liblockstep_cuda.so"; do
    # shellcheck disable=SC2016
    "$patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$file"
  done
  cp --parents bench/torch_model.py bench/gpu/*.py examples/mnist_*.yaml "$bundle"
  cp python/lockstep/_nvidia.py "$bundle/lockstep"
  touch "$bundle"/{bench,lockstep}/__init__.py
  install tools/gpu_run.sh "$bundle/run"
  cat "$bundle/bin/driver" "$bundle/lib/liblockstep_cuda.so" | sha256sum | cut -c1-12 >"$bundle/BUILD_ID"
}

gpu_bundle() {
  local archive work bytes limit=$((20 << 20))
  archive=$(realpath -m "${1:-dist}")/gpu-bundle.tar.xz
  bazel build //ops/cuda:library //ops/cuda:{backend,attention}_test //graph:fuse_kernels_test \
    //train:cuda_test //bench/gpu:driver
  [[ -n $(bazel cquery --output=files //ops/cuda:library 2>/dev/null) ]] ||
    die "the bundle needs the CUDA toolkit; ./dev cuda installs it"
  work=$(mktemp -d)
  # shellcheck disable=SC2064
  trap "rm -rf '$work'" EXIT
  assemble_gpu_bundle "$work/gpu-bundle"

  rm -f "$archive"
  # The programs share much of their code, which a large dictionary finds.
  tar --create --directory "$work" --owner=0 --group=0 --sort=name gpu-bundle |
    "$(environment packaging)/bin/python" -c '
import lzma, sys
filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "dict_size": 64 << 20}]
sys.stdout.buffer.write(lzma.compress(sys.stdin.buffer.read(), filters=filters))' >"$work/archive"
  bytes=$(stat --format=%s "$work/archive")
  ((bytes < limit)) || die "the bundle has $((bytes >> 10)) KiB, and must stay under $((limit >> 20)) MiB"
  install -D --mode=644 "$work/archive" "$archive"
  say "$archive has $((bytes >> 10)) KiB; unpack it on a machine with a GPU, and start gpu-bundle/run"
}
