#pragma once

#include <cstdint>

#include "model/program.h"

// The least memory that a job takes, without knowing the device. Kernels' workspaces come on top.
namespace lockstep::train {

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Program& model);
int64_t ServerBytes(const v1::JobSpec& spec, const model::Program& model);

// The part of a worker's that data.threads take, on the host.
int64_t LoaderBytes(const v1::JobSpec& spec, const ops::MicrobatchLayout& microbatch);

// In bytes, without their headers.
struct FileSizes {
  int64_t weights = 0;
  int64_t checkpoint = 0;
};

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Program& model);

// The rewrites that pay only on a CPU. A GPU spends much of a step on what a CPU computes again.
void OptimiseForHost(const v1::JobSpec& spec, graph::Graph& graph);

// Of the moments, and any moving average.
int64_t OptimizerBytes(const v1::JobSpec& spec, const model::Program& model);

}  // namespace lockstep::train
