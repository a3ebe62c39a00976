#include "cli/examples.h"

#include "base/text.h"
#include "cli/output/terminal.h"

namespace lockstep::cli {

Result WriteExamples(const Path& folder) {
  RETURN_IF_ERROR(AsBadInput(CreateFolders(folder)));
  int64_t written = 0;
  int64_t kept = 0;
  for (const auto& [name, text] : ExampleFiles()) {
    if (Exists(folder / name)) {
      ++kept;
      continue;
    }
    RETURN_IF_ERROR(AsBadInput(WriteFileAtomically(folder / name, text)));
    ++written;
  }
  Print(absl::StrCat("wrote ", Count(written, "file"), " to ", folder.string(),
                     kept > 0 ? absl::StrCat(", and kept the ", kept, " that it had") : ""));
  return Exit::kDone;
}

absl::Status CheckIsNoMissingExample(const Path& path) {
  if (Exists(path)) return absl::OkStatus();
  for (const auto& [name, text] : ExampleFiles()) {
    if (path.lexically_normal() == Path("examples") / name)
      return BadInput(path.string(), ": is not here; `lockstep examples` writes that folder");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::cli
