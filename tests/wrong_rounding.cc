// Preloaded, this makes a machine whose arithmetic is always slightly wrong: each thread inherits
// the rounding mode of the one that started it.

#include <cfenv>

namespace {

[[gnu::constructor]] void RoundTowardZero() { std::fesetround(FE_TOWARDZERO); }

}  // namespace
