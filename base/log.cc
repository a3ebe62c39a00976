#include "base/log.h"

#include <atomic>
#include <cstdio>
#include <string>

#include <absl/time/clock.h>
#include <absl/time/time.h>

namespace lockstep {
namespace {

std::atomic<bool> only_warnings = false;

}  // namespace

void SetQuiet(bool quiet) { only_warnings = quiet; }

void WriteLogLine(bool warning, std::string_view text) {
  if (!warning && only_warnings) return;
  const std::string line =
      absl::StrCat(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", absl::Now(), absl::UTCTimeZone()),
                   warning ? "warning: " : "", text, "\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace lockstep
