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

clang_tidy() {
  local linters=$1 deps peers actions status=0
  deps=$(environment deps) peers=$(environment peers) actions=$(mktemp)
  # Some headers are generated. One instruction set is enough to see every line of a kernel.
  # shellcheck disable=SC2154
  bazel build --show_result=0 //... &&
    bazel aquery --output=jsonproto --noinclude_artifacts 'mnemonic(CppCompile, //...)' >"$actions" &&
    env --chdir="$(bazel info execution_root)" "$peers/bin/python" "$PWD/tools/tidy.py" \
      "$actions" "$cache/tidy" "$linters/bin" \
      -std=c++20 -DHWY_COMPILE_ONLY_STATIC -D_GLIBCXX_CHRONO_IO_H \
      -isystem "$deps/include" --sysroot="$("$deps/bin/gcc" -print-sysroot)" \
      --gcc-install-dir="$(dirname "$("$deps/bin/gcc" -print-libgcc-file-name)")" || status=$?
  rm "$actions"
  return "$status"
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
  # It takes minutes, so the others run meanwhile.
  clang_tidy "$linters" &
  local tidy=$!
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
  check clang-tidy wait "$tidy"
  return "$failed"
}
