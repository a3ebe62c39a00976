#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"
#include "lockstep/v1/parameter_server.pb.h"

namespace lockstep::sync {

// Encodes the pieces of one row of gradients, step after step.
class Compressor {
 public:
  Compressor(const v1::CompressionSpec& spec, int64_t floats);

  v1::Encoding encoding() const { return encoding_; }
  // `values` start at `offset` in the row. Not for values that travel as they are.
  void Encode(std::span<const float> values, int64_t offset, std::string& bytes);

 private:
  void EncodeLargest(std::span<float> owed, std::string& bytes);

  v1::Encoding encoding_ = v1::ENCODING_UNSPECIFIED;
  double fraction_;
  // What top_k has not yet sent.
  std::vector<float> owed_;
  std::vector<int32_t> magnitudes_;
  std::vector<float> scaled_;
};

// For the gradients of packed parameters, whatever the job's compression.
void EncodeFp8(std::span<const float> values, std::string& bytes);

// Sets every one of `values`.
absl::Status Decode(v1::Encoding encoding, std::string_view bytes, std::span<float> values);

}  // namespace lockstep::sync
