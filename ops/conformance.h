#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "ops/backend.h"

// The tests that every back end must pass. A back end's own test instantiates them:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::Values(Subject{...}), SubjectName);

namespace lockstep::ops {

struct Subject {
  std::string name;
  // Results must not depend on `threads`. An UNAVAILABLE error skips the tests, as their reason.
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(int threads)> create;
};

inline std::string SubjectName(const testing::TestParamInfo<Subject>& info) {
  return info.param.name;
}

inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

// A tensor on the host. int32 elements are stored as their bits.
struct HostTensor {
  TensorType type;
  std::vector<float> values;
};

using HostTensors = std::vector<HostTensor>;

// Launches `op` on two branches at once, and checks that they agree, that nothing beside the
// outputs changed, and that a dirty workspace does no harm. Outputs start as `initial`, or as NaN.
HostTensors RunOp(Backend& backend, const Op& op, const HostTensors& inputs,
                  const HostTensors& initial = {}, bool in_place = false);

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;

  // Checks each output against the reference's, to within `roundings` float roundings of that
  // output's largest element, or to the bit if `roundings` is 0. Checks also that running in place
  // or on more threads changes no bit. Returns the reference's outputs.
  HostTensors Check(const Op& op, const HostTensors& inputs, double roundings,
                    const HostTensors& initial = {});

  Backend& backend() { return *one_thread_; }

 private:
  std::unique_ptr<Backend> one_thread_;
  std::unique_ptr<Backend> three_threads_;
};

}  // namespace lockstep::ops
