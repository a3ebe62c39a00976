#pragma once

#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::web {

// The name and the text of each file in page/ and of the chart library, which the build puts into
// the program.
std::vector<std::pair<std::string_view, std::string_view>> Assets();

}  // namespace lockstep::web
