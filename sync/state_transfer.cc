#include "sync/state_transfer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "sync/staging.h"

namespace lockstep::sync {

absl::Status BroadcastState(const Replica& replica, BroadcastRole role,
                            absl::FunctionRef<absl::Status(std::span<float>)> broadcast) {
  std::vector<std::pair<ops::FlatBuffer, Range>> rows = {
      {replica.state, {0, replica.segments.size()}}};
  for (const ops::FlatBuffer& moment : replica.optimizer->moments()) {
    const int64_t begin = RoundUp(rows.back().second.end, ops::kScaledBlock);
    rows.push_back({moment, {begin, begin + replica.segments.parameters}});
  }
  const int64_t total = rows.back().second.end;
  Inbox buffer;
  RETURN_IF_ERROR(buffer.Reserve(std::min(total, kBroadcastFloats)));
  for (int64_t index = 0; index * kBroadcastFloats < total; ++index) {
    const Range piece = Piece(total, kBroadcastFloats, index);
    const auto copy = [&]() -> absl::Status {
      for (const auto& [row, range] : rows) {
        const Range common = Overlap(range, piece);
        if (common.size() == 0) continue;
        const std::span part = buffer.part({common.begin - piece.begin, common.end - piece.begin});
        RETURN_IF_ERROR(role == BroadcastRole::kSend
                            ? row.Read(*replica.backend, common.begin - range.begin, part)
                            : row.Write(*replica.backend, common.begin - range.begin, part));
      }
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(role == BroadcastRole::kSend ? copy() : absl::OkStatus());
    RETURN_IF_ERROR(broadcast(buffer.part({0, piece.size()})));
    if (role != BroadcastRole::kReceive) continue;
    RETURN_IF_ERROR(copy());
    if (replica.torn != nullptr) *replica.torn = piece.end < total;
  }
  return absl::OkStatus();
}

absl::Status TornState() {
  return absl::DataLossError("the worker that was handing its state over is gone");
}

}  // namespace lockstep::sync
