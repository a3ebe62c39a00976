#pragma once

#include <cstdint>

#include "lockstep/v1/job_spec.pb.h"

// The default shard_size. It is part of the result, so it follows from the job and its data, and
// never from the machine or the number of workers.
namespace lockstep::job {

// The largest by default, unless the job asks for a GPU.
inline constexpr int kUsualShardSize = 32;

// Its device is `cuda` or `cuda:N`. What `auto` finds depends on the machine.
bool AsksForGpu(const v1::JobSpec& spec);

// For images of the size that the job states, and for whatever else has no rule below.
int32_t DefaultShardSize(const v1::JobSpec& spec);

// For a job on text, once it is tokenised.
int32_t TextShardSize(const v1::JobSpec& spec, double mean_tokens, int64_t most_tokens);

// For a captured module on a GPU, from the largest field of integers and of floats in a sample.
int32_t RecordShardSize(const v1::JobSpec& spec, int64_t integers, int64_t floats);

}  // namespace lockstep::job
