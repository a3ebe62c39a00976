#pragma once

#include <string>

namespace lockstep::worker {

// The version, and a hash of the sources that compute weights. Programs that were built from the
// same sources have the same one, whatever the compiler and the processor.
std::string BuildId();

}  // namespace lockstep::worker
