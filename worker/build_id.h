#pragma once

#include <string>

namespace lockstep::worker {

// The version, the compiler, and a hash of the sources that compute weights. Programs that were
// built from the same sources on different machines have the same one.
std::string BuildId();

}  // namespace lockstep::worker
