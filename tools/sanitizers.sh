# shellcheck shell=bash
# ./dev sanitize and ./dev fuzz. Each leaves its own build at bazel-bin, until the next ./dev build.

# Those with threads of our own. gRPC and UCC are not instrumented, so their locks would go unseen.
threaded_tests=(//ops/cpu:runtime/thread_pool_test //data:pipeline/loader_test //train:loop_test //worker:reporter_test
  //coordinator:streams_test)

# Runs tests/ with these arguments. A trainer that crashes is replaced, and a test may pass all the
# same, so any report is a failure.
sanitize_processes() {
  local reports status=0
  reports=$(mktemp -d)
  # Trainers abandon UCC's groups on purpose and would catch SIGSEGV, and some tests preload a library.
  ASAN_OPTIONS=log_path=$reports/address:detect_leaks=0:handle_segv=2:verify_asan_link_order=0:quarantine_size_mb=16 \
    UBSAN_OPTIONS=log_path=$reports/undefined:print_stacktrace=1 \
    build_options=--config=address run_pytest --numprocesses=2 -m 'not plain_build' "$@" || status=$?
  rmdir "$reports" 2>/dev/null || { cat "$reports"/* >&2 && die "the reports are in $reports"; }
  return "$status"
}

sanitize() {
  case ${1:-} in
    address)
      (($# > 1)) || bazel test --config=address --keep_going //...
      sanitize_processes "${@:2}"
      ;;
    thread) bazel test --config=thread --keep_going "${threaded_tests[@]}" ;;
    *) die "usage: ./dev sanitize address [PYTEST-ARGUMENT...] | thread" ;;
  esac
}

fuzz() {
  # shellcheck disable=SC2154
  local seconds=${1:-60} readers=("${@:2}") folder=$cache/fuzz library reader failed=0
  library=$(find "$(environment fuzzer)" -name "libclang_rt.fuzzer-$(uname -m).a" -o -name libclang_rt.fuzzer.a | head -n 1)
  # Some seeds are made by the program.
  build_program && build_client
  python -m tests.fuzz.seeds "$folder" "${readers[@]}"
  bazel build --config=fuzz --define=libfuzzer="$library" //tests/fuzz:fuzzer
  ((${#readers[@]})) || mapfile -t readers < <(find "$folder" -mindepth 1 -maxdepth 1 -type d -printf '%f\n' | sort)
  for reader in "${readers[@]}"; do
    local fuzzer=(env "FUZZ_READER=$reader" ASAN_OPTIONS=allocator_may_return_null=1 bazel-bin/tests/fuzz/fuzzer
      -timeout=30 -len_control=0 -entropic_scale_per_exec_time=1 -rss_limit_mb=4096 -malloc_limit_mb=8200 -artifact_prefix="$folder/$reader-")
    if FUZZ_SEEDS_ONLY=1 "${fuzzer[@]}" "$folder/$reader"/seed-* &>"$folder/$reader.log" &&
      "${fuzzer[@]}" -max_total_time="$seconds" "$folder/$reader" &>"$folder/$reader.log"; then
      say "$reader: $(tail -n 1 "$folder/$reader.log")"
    else
      failed=1
      say "$reader FAILED; see $folder/$reader.log"
    fi
  done
  return "$failed"
}
