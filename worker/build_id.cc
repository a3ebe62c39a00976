#include "worker/build_id.h"

#include <absl/strings/str_cat.h>

#include "base/version.h"

namespace lockstep::worker {

std::string BuildId() {
  constexpr char kSources[] =
#include "worker/source_hash.inc"
      ;
  return absl::StrCat(kVersion, " (sources ", kSources, ")");
}

}  // namespace lockstep::worker
