#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "base/random.h"
#include "base/text.h"
#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// The samples that are evaluated on where there is no validation set, chosen without regard to
// their labels.
class Holdout {
 public:
  Holdout(const v1::DataSpec& spec, int64_t samples)
      : samples_(samples), seed_(spec.holdout_seed()) {
    const double share = spec.has_holdout() ? spec.holdout() : kDefaultHoldout;
    if (share == 0 || samples < 2) return;
    count_ =
        std::clamp<int64_t>(std::llround(share * static_cast<double>(samples)), 1, samples - 1);
  }

  int64_t count() const { return count_; }
  bool Has(int64_t index) const {
    return count_ > 0 && Shuffled(index, samples_, seed_, StreamId(Purpose::kHoldOut, 0)) < count_;
  }
  std::string Describe(std::string_view noun) const {
    return absl::StrCat("there is no validation set, so it holds out ", Count(count_, noun),
                        "; data.holdout changes that");
  }

 private:
  int64_t samples_;
  uint64_t seed_;
  int64_t count_ = 0;
};

}  // namespace lockstep::data
