#pragma once

#include <cstdint>

#include <google/protobuf/repeated_ptr_field.h>

#include "lockstep/v1/program.pb.h"
#include "ops/core/microbatch.h"

// The fields on which a job's data and its model meet.
namespace lockstep::job {

// The places of the fields of labelled images.
inline constexpr size_t kLabelsField = 0;
inline constexpr size_t kImagesField = 1;
inline constexpr size_t kTargetsField = 2;

// `image` is [height, width, channels]. Unless `targets` is empty, a sample also has a
// TargetsField.
ops::Schema ImageSchema(const ops::Shape& image, const ops::Shape& targets = {});

// A weight for each class, numbers to learn, or a mask. It is the last field of its schema.
ops::Field TargetsField(const ops::Shape& shape);

// The places of the fields of text. A shard's samples lie end to end along the first length.
struct TextFields {
  static constexpr size_t kTokens = 0;
  // Each token's, within its sample.
  static constexpr size_t kPositions = 1;
  // As ops::Attention takes them.
  static constexpr size_t kSpans = 2;
  // A causal model has one for each token, which is -1 unless the next token is learnt. A
  // classifier has one for each sample.
  static constexpr size_t kLabels = 3;
  // A classifier has where each sample starts.
  static constexpr size_t kStarts = 4;
  // A causal model has the inverse of the batch's number of learnt tokens, and the shard's number.
  static constexpr size_t kScale = 4;
  static constexpr size_t kCount = 5;
  // A causal model's spans count keys, of which there are as many as the second length says. This
  // is the row of each. If there are more keys than rows, samples share their first rows.
  static constexpr size_t kKeyRows = 6;
};

ops::Schema TextSchema(bool causal, int64_t targets = 0);

// Refuses fields beyond the limits.
absl::StatusOr<ops::Schema> SchemaOf(
    const google::protobuf::RepeatedPtrField<v1::DataField>& fields);

}  // namespace lockstep::job
