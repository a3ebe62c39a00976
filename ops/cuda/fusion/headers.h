#pragma once

#include <map>
#include <string>
#include <string_view>

namespace lockstep::ops::cuda {

// The text of all that a generated kernel includes, by the files' base names.
std::map<std::string, std::string_view> KernelHeaders();

}  // namespace lockstep::ops::cuda
