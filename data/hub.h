#pragma once

#include <string>

#include "data/http.h"
#include "data/transforms.h"

namespace lockstep::data {

// A model on the Hugging Face hub, in this machine's cache.
struct Pretrained {
  // "OWNER/NAME@COMMIT".
  std::string source;
  Path weights;
  Preprocessing preprocessing;
};

// `name` is "OWNER/NAME", perhaps with "@REVISION". The cache is the one that the hub's own clients
// use, and what it has is not asked for again.
absl::StatusOr<Pretrained> FetchPretrained(const std::string& name,
                                           const DownloadProgress& progress);

bool IsInHubCache(const std::string& name);

}  // namespace lockstep::data
