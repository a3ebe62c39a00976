#include "base/json_limits.h"

#include <string>

#include "base/testing.h"

namespace lockstep {
namespace {

TEST(JsonLimits, BoundDepthAndSize) {
  EXPECT_OK(CheckJsonLimits(std::string(16, '[') + std::string(15, ']') + ",[]]"));
  EXPECT_THAT(CheckJsonLimits(std::string(17, '[')), FailsWith("nested over 16 deep"));
  std::string list = "[";
  for (int64_t i = 0; i < kMaxJsonValues; ++i) list += "0,";
  EXPECT_THAT(CheckJsonLimits(list + "0]"), FailsWith("over 2,000,000 values"));
}

TEST(JsonLimits, IgnoreBracketsInStrings) {
  const std::string deep(20, '[');
  EXPECT_OK(CheckJsonLimits("[\"\\\"" + deep + "\"]"));
  EXPECT_THAT(CheckJsonLimits("[\"\\\\\"," + deep), FailsWith("nested over"));
}

}  // namespace
}  // namespace lockstep
