#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "base/random.h"
#include "base/status.h"

#define ASSERT_OK(status) ASSERT_EQ(absl::Status(status), absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ(absl::Status(status), absl::OkStatus())

namespace lockstep {

// The value. An error ends the test that asked, as a failure.
template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << "whose status is " << StatusOf(arg);
  return !StatusOf(arg).ok() && StatusOf(arg).message().find(text) != std::string::npos;
}

inline TemporaryFolder NewFolder() { return Must(TemporaryFolder::Create()); }

inline std::vector<float> RandomFloats(int64_t count, uint64_t seed, float low = -1,
                                       float high = 1) {
  RandomStream random(seed, 0);
  std::vector<float> values(count);
  for (float& value : values) value = random.Uniform(low, high);
  return values;
}

}  // namespace lockstep
