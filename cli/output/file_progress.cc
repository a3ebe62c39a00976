#include "cli/output/file_progress.h"

#include "base/signals.h"
#include "base/text.h"

namespace lockstep::cli {

data::Progress ShownOn(ProgressDisplay& display) {
  return [&display](std::string_view file, int64_t bytes, int64_t total) {
    if (total > 0) {
      display.Status(file, static_cast<double>(bytes) / static_cast<double>(total),
                     absl::StrCat(FormatBytes(bytes), " of ", FormatBytes(total)));
    }
    return !StopRequested();
  };
}

}  // namespace lockstep::cli
