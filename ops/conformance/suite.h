#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "base/testing.h"
#include "ops/conformance/conformance.h"

// The tests that every back end must pass. A back end's own test instantiates them:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::Values(Subject{...}), SubjectName);
namespace lockstep::ops {

struct Subject {
  std::string name;
  // Results must not depend on `threads`. An UNAVAILABLE error skips the tests, as their reason.
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(int threads)> create;
  // It is so slow that the suite leaves out runs that reach no further code.
  bool is_emulated = false;
  // Another subject has the same kernels for all other operators.
  bool only_products = false;
};

inline std::string SubjectName(const testing::TestParamInfo<Subject>& info) {
  return info.param.name;
}

inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;

  Backend& backend() { return *one_thread_; }
  KernelChecker ExaminerFor(DType dtype) {
    return {*one_thread_, {dtype, false, three_threads_.get()}};
  }
  absl::Status CheckAllIn(DType dtype);

 private:
  std::unique_ptr<Backend> one_thread_;
  std::unique_ptr<Backend> three_threads_;
};

}  // namespace lockstep::ops
