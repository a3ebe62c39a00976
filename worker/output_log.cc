#include "worker/output_log.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "base/text.h"

namespace lockstep::worker {
namespace {

constexpr size_t kLongestLine = 1000;
constexpr int64_t kMostLines = 5000;
constexpr size_t kLastWords = 100;

}  // namespace

void OutputLog::EndLine(std::vector<std::string>& lines) {
  if (line_.empty()) return;
  std::string line = Printable(std::exchange(line_, {}));
  if (++count_ <= kMostLines) return lines.push_back(std::move(line));
  last_words_.push_back(std::move(line));
  if (last_words_.size() <= kLastWords) return;
  last_words_.pop_front();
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
  for (std::string& line : std::exchange(last_words_, {})) lines.push_back(std::move(line));
  return lines;
}

}  // namespace lockstep::worker
