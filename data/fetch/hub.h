#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/image/transforms.h"
#include "data/progress.h"

namespace lockstep::data {

// A model of images: a repository in this machine's cache, or a folder of the user's.
struct Pretrained {
  // "OWNER/NAME@COMMIT", or the folder.
  std::string source;
  // Several if they are sharded.
  std::vector<Path> weights;
  Preprocessing preprocessing;
  // Why the repository's own preprocessing is not known, or "".
  std::string doubt;
  // Its config.json, if it has one.
  Path config;
  // Then evaluation resizes to a square, whatever an image's shape.
  bool squashes = false;
};

// `name` is "OWNER/NAME", perhaps with "@REVISION", or the absolute path of a folder. Whatever its
// configuration leaves out of the preprocessing is as `usual`.
absl::StatusOr<Pretrained> FetchPretrained(const std::string& name, const Preprocessing& usual,
                                           const Progress& progress);

// A repository in the cache, or a folder of the user's.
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
