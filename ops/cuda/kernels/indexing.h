#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/defs/integer_math.h"

namespace lockstep::ops::cuda {

// A narrow table is widened.
cudaError_t StartGather(DType table, const IndexSizes& n, LaunchContext& context);
// Adds to an output that has been zeroed.
cudaError_t StartScatterAdd(const IndexSizes& n, LaunchContext& context);

// A tensor of fp32 or int32, as [outer, size, inner].
struct Lines {
  DType dtype;
  int outer;
  int size;
  int inner;
};

cudaError_t StartScan(const Lines& lines, bool backwards, LaunchContext& context);
cudaError_t StartSort(const Lines& lines, bool descending, LaunchContext& context);

// From this type to the other of fp32 and int32.
cudaError_t StartConvert(DType from, int elements, LaunchContext& context);

}  // namespace lockstep::ops::cuda
