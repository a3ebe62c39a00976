#include "base/json_limits.h"

#include "base/text.h"

namespace lockstep {

absl::Status CheckJsonLimits(std::string_view text, int64_t max_keys) {
  int64_t depth = 0;
  int64_t values = 0;
  int64_t keys = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ':') {
      if (++keys > max_keys) return BadInput("has over ", Count(max_keys, "key"));
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > kMaxJsonDepth)
        return BadInput("is nested over ", kMaxJsonDepth, " deep");
      if (++values > kMaxJsonValues) return BadInput("has over ", Count(kMaxJsonValues, "value"));
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep
