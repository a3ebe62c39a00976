# shellcheck shell=bash
# ./dev lint and ./dev format.

# Runs a command on the files that match a list of patterns: on 'PATTERN...' COMMAND...
on() {
  local patterns file files=()
  read -ra patterns <<<"$1"
  shift
  while IFS= read -r -d '' file; do
    [[ -e $file ]] && files+=("$file")
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  "$@" "${files[@]}"
}

cpp_files='*.cc *.h *.cu *.cuh'
bazel_files='BUILD */BUILD WORKSPACE *.bzl'

format() {
  local bin
  bin=$(environment linters)/bin
  on "$cpp_files" "$bin/clang-format" -i
  on "$bazel_files" "$bin/buildifier"
  "$bin/buf" format --write proto
  "$bin/ruff" check --quiet --select I --fix
  "$bin/ruff" format --quiet
}

# Prints a script that runs clang-tidy with the common headers precompiled, making it if need be.
clang_tidy_script() {
  local linters=$1 deps folder flags
  deps=$(environment deps)
  # shellcheck disable=SC2154
  folder=$cache/tidy/$(cat tools/{common_headers.h,lint.sh} <(echo "$linters $deps") | sha256sum | cut -c1-12)
  if [[ ! -e $folder/run ]]; then
    # One instruction set is enough to see every line of a kernel.
    flags=(-std=c++20 -DABSL_DEFINE_UNQUALIFIED_STATUS_MACROS -DHWY_COMPILE_ONLY_STATIC -D_GLIBCXX_CHRONO_IO_H
      -isystem "$deps/include" --sysroot="$("$deps/bin/gcc" -print-sysroot)"
      --gcc-install-dir="$(dirname "$("$deps/bin/gcc" -print-libgcc-file-name)")")
    mkdir -p "$folder"
    cp tools/common_headers.h "$folder/common.h"
    local precompile=("$linters/bin/clang-22" -x c++-header "${flags[@]}" -fpch-instantiate-templates
      -Xclang -fno-pch-timestamp "$folder/common.h")
    "${precompile[@]}" -o "$folder/plain.pch"
    "${precompile[@]}" -DLOCKSTEP_USES_PROTOBUF -o "$folder/protobuf.pch"
    cat >"$folder/run.$$" <<EOF
#!/bin/bash
[[ \$* == *-DLOCKSTEP_USES_PROTOBUF* ]] && kind=protobuf || kind=plain
exec ${linters@Q}/bin/clang-tidy --quiet "\$@" ${flags[*]@Q} -include-pch ${folder@Q}/\$kind.pch
EOF
    chmod +x "$folder/run.$$"
    mv "$folder/run.$$" "$folder/run"
  fi
  echo "$folder/run"
}

# Runs every linter, even after one has failed.
lint() {
  local linters
  linters=$(environment linters)
  local failed=0
  check() {
    local name=$1
    shift
    if "$@"; then
      say "$name passed"
    else
      failed=1
      say "$name FAILED"
    fi
  }
  check clang-format on "$cpp_files" "$linters/bin/clang-format" --dry-run --Werror
  # The built-in C++ rules are used on purpose: loading rules_cc would need a download.
  check buildifier on "$bazel_files" "$linters/bin/buildifier" -mode=diff -lint=warn \
    -warnings=-native-cc-binary,-native-cc-common,-native-cc-info,-native-cc-library,-native-cc-test,-native-cc-toolchain,-native-cc-toolchain-suite,-native-py
  check 'buf format' "$linters/bin/buf" format --diff --exit-code proto
  check 'buf lint' "$linters/bin/buf" lint proto
  check 'buf breaking' "$linters/bin/buf" breaking proto --against proto/released.binpb
  check shellcheck on 'dev .ci/run *.sh *.sbatch' "$linters/bin/shellcheck" --external-sources
  check 'ruff format' "$linters/bin/ruff" format --quiet --diff
  check 'ruff check' "$linters/bin/ruff" check --quiet
  check mypy python -m mypy
  check clang-tidy bazel build --keep_going --show_result=0 \
    --define=clang_tidy="$(clang_tidy_script "$linters")" \
    --aspects=//tools:clang_tidy.bzl%clang_tidy --output_groups=clang_tidy //...
  return "$failed"
}
