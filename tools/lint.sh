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
    -warnings=-native-cc-binary,-native-cc-info,-native-cc-library,-native-cc-test,-native-cc-toolchain,-native-cc-toolchain-suite,-native-py
  check 'buf format' "$linters/bin/buf" format --diff --exit-code proto
  check 'buf lint' "$linters/bin/buf" lint proto
  check shellcheck on 'dev .ci/run *.sh' "$linters/bin/shellcheck" --external-sources
  check 'ruff format' "$linters/bin/ruff" format --quiet --diff
  check 'ruff check' "$linters/bin/ruff" check --quiet
  check mypy python -m mypy
  check clang-tidy bazel build --keep_going --show_result=0 --define=linters="$linters" \
    --aspects=//tools:clang_tidy.bzl%clang_tidy --output_groups=clang_tidy //...
  return "$failed"
}
