#pragma once

#include <string_view>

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

}  // namespace lockstep
