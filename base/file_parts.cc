#include "base/file_parts.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace lockstep {
namespace {

constexpr int64_t kLargestJoinedFile = int64_t{1} << 44;
constexpr size_t kMaxRuns = 1 << 24;

using Run = std::array<int64_t, 2>;

absl::Status MalformedPart() { return absl::DataLossError("its parts do not fit together"); }

}  // namespace

std::string PartPreamble(std::string_view id) { return absl::StrCat("lockstep part 1 ", id, "\n"); }

std::string RunPrefix(int64_t offset, int64_t size) {
  const Run run = {offset, size};
  return {reinterpret_cast<const char*>(run.data()), sizeof run};
}

absl::Status PartJoiner::TakePrefix() {
  const std::string prefix = std::exchange(prefix_, "");
  if (!std::exchange(in_part_, true))
    return prefix == preamble_ ? absl::OkStatus() : MalformedPart();
  Run run{};
  std::memcpy(run.data(), prefix.data(), sizeof run);
  if (std::ranges::min(run) < 0 || std::ranges::max(run) > kLargestJoinedFile ||
      runs_.size() == kMaxRuns)
    return MalformedPart();
  offset_ = run[0];
  left_ = run[1];
  if (left_ > 0) runs_.emplace(offset_, left_);
  return absl::OkStatus();
}

absl::Status PartJoiner::Add(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t prefix_size = in_part_ ? sizeof(Run) : preamble_.size();
    const std::string_view taken =
        bytes.substr(0, left_ > 0 ? left_ : prefix_size - prefix_.size());
    bytes.remove_prefix(taken.size());
    if (left_ > 0) {
      RETURN_IF_ERROR(file_.WriteAt(offset_, taken));
      offset_ += std::ssize(taken);
      left_ -= std::ssize(taken);
    } else if (prefix_.append(taken).size() == prefix_size) {
      RETURN_IF_ERROR(TakePrefix());
    }
  }
  return absl::OkStatus();
}

absl::Status PartJoiner::EndPart() {
  const bool whole = std::exchange(in_part_, false) && left_ == 0 && prefix_.empty();
  return whole ? absl::OkStatus() : MalformedPart();
}

absl::Status PartJoiner::Commit(const Path& path) {
  int64_t end = 0;
  for (const auto [offset, size] : runs_) {
    if (offset != end) return MalformedPart();
    end += size;
  }
  return file_.Commit(path);
}

}  // namespace lockstep
