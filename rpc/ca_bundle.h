#pragma once

#include <string>

namespace lockstep::rpc {

// The file of the CAs that this machine trusts, or "". libcurl's own default lies in the build
// environment, which an installed program does not have.
std::string SystemCaBundle();

}  // namespace lockstep::rpc
