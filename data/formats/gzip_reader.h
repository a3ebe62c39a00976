#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/file.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace lockstep::data {

// Reads a file that may or may not be gzipped, whatever its name says. Errors name the file.
class GzipReader {
 public:
  static absl::StatusOr<GzipReader> Open(const Path& path);

  // Fills `buffer`, unless the data ends first. Returns how much it filled.
  absl::StatusOr<int64_t> Read(std::span<uint8_t> buffer);

  const Path& path() const { return path_; }

 private:
  GzipReader(gzFile_s* file, Path path);

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  Path path_;
};

}  // namespace lockstep::data
