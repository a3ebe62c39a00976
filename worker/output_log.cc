#include "worker/output_log.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "base/text.h"

namespace lockstep::worker {
namespace {

constexpr size_t kLongestLine = 1000;
constexpr int64_t kMaxLogLines = 5000;
constexpr size_t kTailLines = 100;

}  // namespace

void OutputLog::EndLine(std::vector<std::string>& lines) {
  if (line_.empty()) return;
  std::string line = Printable(std::exchange(line_, {}));
  if (++count_ <= kMaxLogLines) return lines.push_back(std::move(line));
  tail_.push_back(std::move(line));
  if (tail_.size() <= kTailLines) return;
  tail_.pop_front();
  ++dropped_;
}

std::vector<std::string> OutputLog::Add(std::string_view bytes) {
  std::vector<std::string> lines;
  for (const char byte : bytes) {
    if (byte == '\n' || line_.size() == kLongestLine) EndLine(lines);
    if (byte != '\n' && byte != '\r') line_ += byte;
  }
  return lines;
}

std::vector<std::string> OutputLog::Finish() {
  std::vector<std::string> lines;
  EndLine(lines);
  if (dropped_ > 0)
    lines.push_back(absl::StrCat("(", Count(std::exchange(dropped_, 0), "line"), " left out)"));
  for (std::string& line : std::exchange(tail_, {})) lines.push_back(std::move(line));
  return lines;
}

}  // namespace lockstep::worker
