#pragma once

namespace lockstep::ops {

struct SampleScore {
  float loss;
  // How many classes are ahead of the label. Of equal logits the earlier class is ahead, as for
  // argmax, and so is any class when a NaN is involved.
  float rank;
};

}  // namespace lockstep::ops
