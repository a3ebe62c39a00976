// libFuzzer expects clang's counters, and GCC offers only a call in each basic block. This counts
// those calls where libFuzzer looks for extra counters.

#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] uint8_t block_counters[1 << 17];

[[gnu::no_sanitize("address", "undefined")]] void __wrap___sanitizer_cov_trace_pc() {
  const auto place = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  ++block_counters[place * 0x9E3779B97F4A7C15 >> 47];
}

void __sanitizer_cov_trace_cmpf(float /*a*/, float /*b*/) {}
void __sanitizer_cov_trace_cmpd(double /*a*/, double /*b*/) {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
