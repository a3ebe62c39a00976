#pragma once

#include <string>

#include "lockstep/v1/checkpoint.pb.h"

// What checkpoints record of how their run got to them.

namespace lockstep::cli {

// The steps that the run had when a resume made this change, or 0 if it alters no earlier step.
int64_t StepsAtChange(const std::string& change, const v1::JobSpec& spec);

// Whether they are of the same data and starting weights.
bool HaveSameInputs(const v1::Manifest& one, const v1::Manifest& other);

// Whether `other` is a state that the run of `run` has had, or will have without a further change.
// It goes by their changes and hashes, so without hashes it can take two runs of a job for one.
bool IsOnBranchOf(const v1::Manifest& run, const v1::Manifest& other);

}  // namespace lockstep::cli
