#pragma once

#include "ops/core/backend.h"

namespace lockstep::ops {

// The memory half of a back end whose device is the host.
class HostBackend : public Backend {
 public:
  bool reads_host_memory() const override { return true; }
  int64_t available_bytes() const override;
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override;
  absl::Status Upload(std::span<const std::byte> from, Address to) override;
  absl::Status Copy(Address from, Address to, int64_t bytes) override;
  absl::Status Download(Address from, std::span<std::byte> to) override;
  absl::Status Finish() override { return absl::OkStatus(); }
};

// While one lives, its thread treats denormal floats as zero. They are very slow on some
// processors, and every thread must treat them alike.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t saved_mode_;
};

}  // namespace lockstep::ops
