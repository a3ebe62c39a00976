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

// `image` is [height, width, channels]. Unless `targets` is 0, a sample also has that many weights,
// one for each class.
ops::Schema ImageSchema(const ops::Shape& image, int64_t targets = 0);

// Refuses fields beyond the limits.
absl::StatusOr<ops::Schema> SchemaOf(
    const google::protobuf::RepeatedPtrField<v1::DataField>& fields);

}  // namespace lockstep::job
