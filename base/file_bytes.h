#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

namespace lockstep {

// The bytes of a file, mapped or else in memory. Copies share them. A mapped file must not be
// written to, but may be removed or replaced.
class FileBytes {
 public:
  FileBytes(std::string bytes = "");  // NOLINT(google-explicit-constructor)
  static absl::StatusOr<FileBytes> Map(const Path& path);

  operator std::string_view() const { return view_; }  // NOLINT(google-explicit-constructor)
  std::string_view view() const { return view_; }
  bool empty() const { return view_.empty(); }
  // It is computed once. Thread-safe.
  const std::string& sha256() const;

 private:
  struct Held;

  std::shared_ptr<Held> held_;
  std::string_view view_;
};

// If these bytes are of a mapped file, takes them out of the process's memory until they are read
// again.
void ReleasePages(std::string_view bytes);

// Hands them on in pieces that each fit a message, and releases their pages as it goes.
absl::Status StreamBytes(std::string_view bytes, const ByteSink& sink);

}  // namespace lockstep
