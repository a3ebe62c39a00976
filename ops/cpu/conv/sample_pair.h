#pragma once

#include "ops/core/window.h"
#include "ops/cpu/runtime/staged_floats.h"

namespace lockstep::ops::cpu {

// A convolution's input and output, or their gradients, for a kernel that takes a sample at a time.
// They use the start of a tile's scratch memory.
class SamplePair {
 public:
  SamplePair(const Geometry& g, DType storage)
      : samples_(g.samples), input_(storage, g.input_size()), output_(storage, g.output_size()) {}

  int64_t scratch_floats() const { return input_.scratch_floats() + output_.scratch_floats(); }

  const float* ReadInput(Address x, int64_t sample, float* scratch) const {
    return input_.Read(x, sample, scratch);
  }
  const float* ReadOutput(Address y, int64_t sample, float* scratch) const {
    return output_.Read(y, sample, scratch + input_.scratch_floats());
  }

  // Both have a tile for each sample, and call body(the sample that is read, the one to write, the
  // rest of the scratch memory).
  template <class Body>
  void Forward(const Operands& at, const Tiles& tiles, const Body& body) const {
    tiles.ForEach(samples_, [&](int64_t sample, float* scratch) {
      const float* x = ReadInput(at.inputs[0], sample, scratch);
      output_.Write(at.outputs[0], sample, scratch + input_.scratch_floats(),
                    [&](float* y) { body(x, y, scratch + scratch_floats()); });
    });
  }
  template <class Body>
  void Backward(const Operands& at, const Tiles& tiles, const Body& body) const {
    tiles.ForEach(samples_, [&](int64_t sample, float* scratch) {
      const float* dy = ReadOutput(at.inputs[0], sample, scratch);
      input_.Write(at.outputs[0], sample, scratch,
                   [&](float* dx) { body(dy, dx, scratch + scratch_floats()); });
    });
  }

 private:
  int64_t samples_;
  StagedFloats input_;
  StagedFloats output_;
};

}  // namespace lockstep::ops::cpu
