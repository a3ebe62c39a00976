#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/progress.h"
#include "data/splits.h"

namespace lockstep::data {

// What a job's data is, wherever it lies.
struct Fingerprint {
  // Reads every byte that the cache of hashes does not know.
  static absl::StatusOr<Fingerprint> Of(const Splits& splits, const Progress& progress = Unwatched);

  // Whether it is as releases up to 0.4.0 stored it, from a sample of the data.
  static bool IsSampled(std::string_view stored);

  bool Matches(std::string_view stored) const {
    return stored == (IsSampled(stored) ? sampled : text);
  }

  // "TRAIN+EVAL samples of SHAPE, sha256 HASH". It differs if any sample, label or split does.
  std::string text;
  std::string sampled;
  std::vector<std::string> class_names;
};

}  // namespace lockstep::data
