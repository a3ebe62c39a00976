#include "data/parse/json_limits.h"

#include <algorithm>
#include <tuple>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace lockstep::data {

absl::Status CheckJsonLimits(std::string_view text, int64_t max_keys) {
  constexpr int kMaxDepth = 64;
  int deepest = 0;
  int64_t keys = 0;
  // It keeps nothing, since with a callback nlohmann scans an array again for each object in it.
  const auto measure = [&](int depth, nlohmann::json::parse_event_t event, nlohmann::json&) {
    deepest = std::max(deepest, depth);
    if (event == nlohmann::json::parse_event_t::key) ++keys;
    return false;
  };
  std::ignore = nlohmann::json::parse(text, measure, /*allow_exceptions=*/false);
  if (deepest > kMaxDepth) return BadInput("is nested over ", kMaxDepth, " deep");
  return keys <= max_keys ? absl::OkStatus() : BadInput("has over ", Count(max_keys, "key"));
}

}  // namespace lockstep::data
