#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/math.h"
#include "base/status.h"
#include "ops/core/backend.h"
#include "ops/core/dtype.h"
#include "ops/optim/update.h"
#include "ops/optim/update_math.h"

namespace lockstep::ops {

// How a state, a gradient or a moment lies in memory: as fp32, but for one range that the FP8
// levels pack.
struct FlatLayout {
  struct Section {
    Range floats;
    DType dtype;
  };

  // Those parts of `floats` that have one type each.
  std::vector<Section> Sections(Range floats) const;
  int64_t OffsetOf(int64_t index) const;
  int64_t CopyOffsetOf(int64_t index) const;
  int64_t bytes() const { return has_copy ? CopyOffsetOf(packed.end) : OffsetOf(size); }

  int64_t size = 0;
  Range packed;
  DType dtype = DType::kF32;
  // The buffer ends with a second copy of the packed range, as kScaledE4M3.
  bool has_copy = false;
};

// The host reads and writes it as plain floats. Transfers must start on a block, and in the packed
// range they must also end on one.
struct FlatBuffer {
  Address At(int64_t index) const { return start + layout.OffsetOf(index); }

  absl::Status Read(Backend& backend, int64_t begin, std::span<float> to) const;
  absl::Status Write(Backend& backend, int64_t begin, std::span<const float> from) const;
  absl::StatusOr<bool> IsFinite(Backend& backend) const;

  Address start;
  FlatLayout layout;
};

// The layouts that go with an update's state.
FlatLayout StateLayout(const Update& update);
FlatLayout MomentLayout(const Update& update, int moment);
// Of all its moments together.
int64_t MomentBytes(const Update& update);
// Of one shard's contribution. Sums of those are always fp32.
FlatLayout ContributionLayout(const StateSegments& segments);

}  // namespace lockstep::ops
