#pragma once

#include <string>

namespace lockstep::job {

// Every key of a job file with its values and default, as a Markdown table.
std::string KeyReference();

}  // namespace lockstep::job
