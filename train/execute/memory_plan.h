#pragma once

#include <cstdint>
#include <string>

#include "train/execute/lowering.h"

namespace lockstep::train {

// A worker's peak memory on its device. On a CPU that covers its two processes.
class MemoryPlan {
 public:
  // What only compiled plans and the data can say.
  struct Sizes {
    // A microbatch and an arena.
    int64_t lane = 0;
    // Packed weights, scratch memory, what a first pass finds, and the microbatches kept for the
    // second.
    int64_t shared = 0;
    // On the host: shards on their way in, and what the data set holds.
    int64_t inputs = 0;
    // On a GPU: the microbatches that wait for the lanes.
    int64_t staging = 0;
  };

  struct WorkerGroup {
    int64_t workers = 1;
    // Workers that share memory need no second copy of their sums.
    bool shares_memory = false;
  };

  // The first two must outlive it.
  MemoryPlan(const v1::JobSpec& spec, const model::Program& program, const Lowering& lowering,
             model::Mode purpose = model::Mode::kTrain);

  int64_t Peak(const Sizes& sizes, int64_t lanes, WorkerGroup group) const;
  // For the number of workers, among those that the job allows, that needs most.
  int64_t Peak(const Sizes& sizes, int64_t lanes) const;
  // What would bring one lane, of `samples`, within `bytes`. It starts with "; ", or is empty.
  std::string Advice(const Sizes& sizes, int64_t samples, int64_t bytes) const;

 private:
  int64_t Counted(const Sizes& sizes, int64_t lanes, WorkerGroup group) const;
  int64_t SumBytes(int64_t lanes, WorkerGroup group) const;

  const v1::JobSpec* spec_;
  const model::Program* program_;
  bool on_host_;
  bool trains_;
  // The weights, and on the host the processes.
  int64_t fixed_bytes_;
  // What model.frozen_precision could save.
  int64_t quantising_saves_;
};

// Of the moments, and any moving average.
int64_t OptimizerBytes(const v1::JobSpec& spec, const model::Program& model);

// What data.threads take, on the host.
int64_t LoaderBytes(const v1::JobSpec& spec, const ops::MicrobatchLayout& microbatch);
// What one staged loader takes on a GPU.
int64_t StagingRingBytes(const ops::MicrobatchLayout& microbatch, int64_t lanes);
// How many microbatches are kept between two passes. Any worker may be left with all of a batch.
int64_t KeptShards(const model::Program& program, model::Mode purpose, int64_t most_shards);

}  // namespace lockstep::train
