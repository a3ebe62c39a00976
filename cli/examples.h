#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"
#include "cli/exit.h"

namespace lockstep::cli {

// The name and the text of each file in examples/, which the build puts into the program.
std::vector<std::pair<std::string_view, std::string_view>> ExampleFiles();

// Writes those that the folder lacks. A file that is there may have been edited, so it stays.
Result WriteExamples(const Path& folder);

// Fails with the remedy if the path is that of an example which has not been written yet.
absl::Status CheckIsNoMissingExample(const Path& path);

}  // namespace lockstep::cli
