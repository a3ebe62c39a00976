#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

// One file that several processes write, each its own part. A part is the line "lockstep part 1
// ID", and then runs of the file's bytes, each after its offset and its size in 8 bytes apiece.
namespace lockstep {

// The id keeps two files from sharing a part.
std::string PartPreamble(std::string_view id);
std::string RunPrefix(int64_t offset, int64_t size);

// Makes the file of its parts, which may come in any order. What is amiss is DATA_LOSS.
class PartJoiner {
 public:
  PartJoiner(PendingFile file, std::string_view id)
      : file_(std::move(file)), preamble_(PartPreamble(id)) {}

  // The next bytes of the part in hand.
  absl::Status Add(std::string_view bytes);
  absl::Status EndPart();
  // Fails if the runs have left a gap, or overlap.
  absl::Status Commit(const Path& path);

 private:
  absl::Status TakePrefix();

  PendingFile file_;
  const std::string preamble_;
  bool in_part_ = false;
  // What has come of the preamble, or of a run's prefix.
  std::string prefix_;
  int64_t offset_ = 0;
  int64_t left_ = 0;
  // Their sizes, by their offsets.
  std::multimap<int64_t, int64_t> runs_;
};

}  // namespace lockstep
