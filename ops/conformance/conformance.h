#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

#include <absl/crc/crc32c.h>

#include "base/status.h"
#include "ops/core/backend.h"

// Compares a back end's kernels with the reference's. The tests, `lockstep doctor` and a worker
// that is about to offer a GPU all use it.
namespace lockstep::ops {

// A tensor on the host, as floats whatever its type. int32 elements are stored as their bits.
struct HostTensor {
  TensorType type;
  std::vector<float> values;
};

using HostTensors = std::vector<HostTensor>;

HostTensor RandomTensor(const Shape& shape, uint64_t seed, float low = -1, float high = 1);
HostTensor IntegerTensor(const Shape& shape, const std::vector<int32_t>& values);
HostTensor As(DType dtype, HostTensor tensor);

// The words of a struct that kernels read from device memory.
template <class T>
HostTensor FromStruct(const T& value, DType dtype) {
  HostTensor tensor = {{{sizeof(T) / 4}, dtype}, std::vector<float>(sizeof(T) / 4)};
  std::memcpy(tensor.values.data(), &value, sizeof(T));
  return tensor;
}

// How many roundings a sum may be off by. Its errors wander like a random walk.
inline double RoundingsOfSum(int64_t terms) {
  return 8 + 2 * std::sqrt(static_cast<double>(terms));
}

class KernelChecker {
 public:
  struct Options {
    // Of activations and of the products' weights.
    DType dtype = DType::kF32;
    // Only a few cases of each operator.
    bool brief = false;
    // The same device with more threads or branches, which must give the same bits. May be null.
    Backend* twin = nullptr;
    // Leaves the reference out, and only notes what the back end gives, in digests().
    bool digests = false;
    // Only the cases that `brief` would choose run again on a second branch and on the twin.
    bool brief_repeats = false;
    // Only convolutions, linear layers, matrix products and attention.
    bool only_products = false;
  };

  KernelChecker(Backend& backend, Options options) : backend_(backend), options_(options) {}

  // Every operator that takes the type. Returns status().
  absl::Status CheckAll();

  // Checks each output against the reference's, to within `roundings` float roundings of that
  // output's largest element and two of its own type's, or to the bit if `roundings` is 0. Checks
  // also that two branches agree, that nothing beside the outputs changes, and that a dirty
  // workspace or running in place changes no bit. Outputs start as `initial`, or as NaN. Returns
  // the reference's outputs.
  HostTensors Check(const Op& op, const HostTensors& inputs, double roundings,
                    const HostTensors& initial = {});

  // A fault stops nothing. The error gives the first ten in order, and then counts each operator's.
  absl::Status status() const;
  int64_t cases() const { return cases_; }
  // By operator: a checksum of all its outputs, in which every NaN counts as the same.
  const std::map<std::string_view, absl::crc32c_t>& digests() const { return digests_; }

  bool only_digests() const { return options_.digests; }
  bool narrow() const { return IsNarrow(options_.dtype); }
  HostTensor Random(const Shape& shape, uint64_t seed, float low = -1, float high = 1) const {
    return As(options_.dtype, RandomTensor(shape, seed, low, high));
  }

 private:
  Backend& backend_;
  const Options options_;
  std::vector<absl::Status> first_faults_;
  std::map<std::string_view, int64_t> faults_;
  int64_t cases_ = 0;
  std::map<std::string_view, uint64_t> cases_seen_;
  std::map<std::string_view, absl::crc32c_t> digests_;
};

// A line for each operator and type, with a checksum of its outputs in all of CheckAll's cases.
// Back ends with the same fingerprint must give the same text.
absl::StatusOr<std::string> DigestsOf(Backend& backend);

// Parts of CheckAll.
void CheckTensorOperators(KernelChecker& checker);
void CheckLanguageOperators(KernelChecker& checker);

}  // namespace lockstep::ops
