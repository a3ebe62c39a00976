#pragma once

#include <string>
#include <vector>

#include "lockstep/v1/job.pb.h"

namespace lockstep::job {

// The names of a checkpoint's parts that are known, or else of its one file.
inline std::vector<std::string> FilesOf(const v1::Checkpoint& checkpoint) {
  if (checkpoint.parts().empty()) return {checkpoint.sha256()};
  std::vector<std::string> files(checkpoint.parts().begin(), checkpoint.parts().end());
  std::erase(files, "");
  return files;
}

}  // namespace lockstep::job
