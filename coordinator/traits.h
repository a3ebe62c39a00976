#pragma once

#include <string>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// A trainer's data, device and build, by name.
using Traits = google::protobuf::Map<std::string, std::string>;

// Those of the largest group of ready candidates that agree. Of equal groups, the first.
Traits MostCommonTraits(const google::protobuf::RepeatedPtrField<v1::Member>& candidates);

// Why a worker with the traits `own` cannot join workers that have the traits `theirs`; or "".
std::string WhyNotMix(const v1::JobSpec& spec, const Traits& theirs, const Traits& own);

}  // namespace lockstep::coordinator
