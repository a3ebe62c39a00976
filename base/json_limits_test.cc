#include "base/json_limits.h"

#include <string>

#include "base/testing.h"

namespace lockstep {
namespace {

TEST(JsonLimits, BoundDepthAndSize) {
  EXPECT_OK(CheckJsonLimits(std::string(64, '[') + std::string(63, ']') + ",[]]"));
  EXPECT_THAT(CheckJsonLimits(std::string(65, '[')), FailsWith("nested over 64 deep"));
  std::string list = "[";
  for (int64_t i = 0; i < kMaxJsonValues; ++i) list += "0,";
  EXPECT_THAT(CheckJsonLimits(list + "0]"), FailsWith("over 2,000,000 values"));
}

TEST(JsonLimits, BoundKeysOnRequest) {
  EXPECT_OK(CheckJsonLimits(R"({"a": ":", "b": [1, 2, 3]})", 2));
  EXPECT_THAT(CheckJsonLimits(R"({"a": {"b": 1, "c": 2}})", 2), FailsWith("over 2 keys"));
}

TEST(JsonLimits, IgnoreBracketsInStrings) {
  const std::string deep(70, '[');
  EXPECT_OK(CheckJsonLimits("[\"\\\"" + deep + "\"]"));
  EXPECT_THAT(CheckJsonLimits("[\"\\\\\"," + deep), FailsWith("nested over"));
}

}  // namespace
}  // namespace lockstep
