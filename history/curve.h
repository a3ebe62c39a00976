#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "lockstep/v1/job.pb.h"

namespace lockstep::history {

// Appends those points of `from` that lie after step `after`, up to step `last`, and beyond the
// end of `to`. Points that lack a value are left out.
void Append(const v1::Curve& from, int64_t after, int64_t last, v1::Curve& to);

// The most that one answer about a curve has.
inline constexpr int64_t kEvaluationsInPage = 10'000;

// Merges the points of each `width` steps into one, which lies at the last of them.
class Downsampler {
 public:
  explicit Downsampler(int64_t width) : width_(width) {}

  // In rising order. It may be thinned already.
  void Add(const v1::Curve& curve);
  const v1::Curve& curve() const { return curve_; }

 private:
  const int64_t width_;
  v1::Curve curve_;
  // In the last point.
  double merged_ = 0;
  double loss_ = 0;
  std::map<std::string, double> metrics_;
};

}  // namespace lockstep::history
