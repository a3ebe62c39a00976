# shellcheck shell=bash
# ./dev test-arm: compiles the CPU kernels for NEON, and checks their bits under QEMU.

test_arm() {
  local tools libraries objects sources
  tools=$(environment arm)
  libraries=$(CONDA_SUBDIR=linux-aarch64 environment arm-libraries)
  objects=$(mktemp -d)
  # shellcheck disable=SC2064
  trap "rm -r '$objects'" EXIT
  # For one instruction set, Highway is only its headers. So is all that the kernels use of ICU.
  ln -s "$(environment deps)"/include/{hwy,unicode} "$objects"
  local compiler=("$tools/bin/aarch64-conda-linux-gnu-g++" -std=c++20 -O2 -ffp-contract=off
    -fno-strict-aliasing -Wall -Werror -Wno-psabi -DHWY_COMPILE_ONLY_STATIC -ffunction-sections
    -DABSL_DEFINE_UNQUALIFIED_STATUS_MACROS -I"$PWD" -isystem "$objects"
    -isystem "$libraries/include" -idirafter tests/arm)
  sources=$(bazel cquery --output=files 'filter("[.]cc$", kind("source file", deps(//ops/cpu:print_digests_main)))')
  # shellcheck disable=SC2016
  grep -v ^external <<<"$sources" |
    xargs -P "$(nproc)" -I {} bash -c '"${@:2}" -c "$1" -o "$0/${1//\//_}.o"' "$objects" {} "${compiler[@]}"
  "${compiler[@]}" "$objects"/*.o -o "$objects/print_digests" -pthread -Wl,--as-needed,--gc-sections \
    "$libraries"/lib/libabsl_*.so -L"$libraries/lib" -Wl,-rpath,"$libraries/lib"
  timeout 3600 "$tools/bin/qemu-execve-aarch64" -L "$("${compiler[@]}" -print-sysroot)" "$objects/print_digests" |
    diff ops/cpu/digests.txt -
  say "NEON gives the bits of ops/cpu/digests.txt"
}
