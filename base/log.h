#pragma once

#include <string_view>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

namespace lockstep {

// Whether Log prints. Warn always does.
void SetQuiet(bool quiet);

void WriteLogLine(bool warning, std::string_view text);

// One dated line on standard error. Thread-safe.
template <class... Parts>
void Log(const Parts&... parts) {
  WriteLogLine(false, absl::StrCat(parts...));
}

template <class... Parts>
void Warn(const Parts&... parts) {
  WriteLogLine(true, absl::StrCat(parts...));
}

// For a loop that tries again: warns of each error once, for as long as it stays the same.
class RetryWarning {
 public:
  void Note(std::string_view doing, const absl::Status& status) {
    if (!status.ok() && status != last_) Warn(doing, ": ", status.message(), "; trying again");
    last_ = status;
  }

 private:
  absl::Status last_;
};

}  // namespace lockstep
