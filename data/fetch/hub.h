#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/image/transforms.h"
#include "data/progress.h"

namespace lockstep::data {

// A model on the Hugging Face hub, in this machine's cache.
struct Pretrained {
  // "OWNER/NAME@COMMIT".
  std::string source;
  // Several if they are sharded.
  std::vector<Path> weights;
  Preprocessing preprocessing;
  // Why the repository's own preprocessing is not known, or "".
  std::string doubt;
};

// `name` is "OWNER/NAME", perhaps with "@REVISION". Whatever its configuration leaves out of the
// preprocessing is as `usual`.
absl::StatusOr<Pretrained> FetchPretrained(const std::string& name, const Preprocessing& usual,
                                           const Progress& progress);

// A language model's repository in the cache, or a folder of the user's.
struct ModelFolder {
  // "OWNER/NAME@COMMIT", or the folder.
  std::string source;
  Path folder;
  std::vector<Path> weights;
};

// Fetches those of `files` that it has, and then any weights that are wanted. `name` may be the
// absolute path of a folder.
absl::StatusOr<ModelFolder> FetchModelFolder(const std::string& name,
                                             std::span<const char* const> files, bool wants_weights,
                                             const Progress& progress);

bool IsInHubCache(const std::string& name);

}  // namespace lockstep::data
