#pragma once

namespace lockstep::ops {

struct SampleScore {
  float loss;
  // How many classes are ahead of the label. Of equal logits the earlier class is ahead, as for
  // argmax, and so is any class when a NaN is involved.
  float rank;
};

// The means over a step's samples.
struct StepAccuracy {
  float loss;
  float top1;
  float top5;
};

inline constexpr int kStepAccuracyWords = sizeof(StepAccuracy) / 4;

}  // namespace lockstep::ops
