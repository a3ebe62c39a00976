#pragma once

#include <nccl.h>

#include "base/status.h"

namespace lockstep::ops::cuda {

// The functions of NCCL that a group calls.
struct Nccl {
  decltype(&ncclGetVersion) get_version;
  decltype(&ncclGetErrorString) get_error_string;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) init_rank;
  decltype(&ncclCommGetAsyncError) get_async_error;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclAllReduce) all_reduce;
};

// Loads the library for good, at the first call. So one GPU needs no NCCL.
const absl::StatusOr<Nccl>& LoadNccl();

}  // namespace lockstep::ops::cuda
