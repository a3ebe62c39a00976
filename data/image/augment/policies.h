#pragma once

#include "base/random.h"
#include "data/image/augment/sample.h"
#include "lockstep/v1/job_spec.pb.h"

// torchvision's RandAugment and TrivialAugmentWide, for images of 1 or 3 channels in 0..1.

namespace lockstep::data {

void Augment(const v1::RandAugment& spec, const Sample& sample, RandomStream& random);
void Augment(const v1::TrivialAugment& spec, const Sample& sample, RandomStream& random);

}  // namespace lockstep::data
