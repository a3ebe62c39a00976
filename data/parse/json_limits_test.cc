#include "data/parse/json_limits.h"

#include "base/testing.h"

namespace lockstep::data {
namespace {

TEST(JsonLimits, BoundDepthAndKeys) {
  EXPECT_OK(CheckJsonLimits(R"({"a": [{"b": 1}]})", 2));
  EXPECT_THAT(CheckJsonLimits(R"({"a": [{"b": 1}]})", 1), FailsWith("has over 1 key"));
  EXPECT_THAT(CheckJsonLimits(std::string(100'000, '[') + std::string(100'000, ']'), 1),
              FailsWith("is nested over 64 deep"));
}

TEST(JsonLimits, TakeLinearTime) {
  std::string objects = "[";
  for (int i = 0; i < 1'000'000; ++i) objects += "{},";
  EXPECT_OK(CheckJsonLimits(objects + "{}]", 1));
}

}  // namespace
}  // namespace lockstep::data
