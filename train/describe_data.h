#pragma once

#include <string>
#include <vector>

#include "train/setup.h"

namespace lockstep::train {

// Lines for the user: the samples, the classes, how they were found, and the transforms.
std::vector<std::string> DescribeData(const Setup& setup);

}  // namespace lockstep::train
