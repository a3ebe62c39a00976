#pragma once

#include <absl/functional/function_ref.h>

#include "sync/exchange.h"

namespace lockstep::sync {

// What a hand-over holds beside the replica.
inline constexpr int64_t kHandOverFloats = 2 << 20;

enum class HandOverRole : uint8_t { kGive, kTake, kWatch };

// Moves one replica's state and moments into those that take it, a piece at a time. One that needs
// several pieces leaves a taker torn until the last has arrived.
absl::Status HandStateOver(const Replica& replica, HandOverRole role,
                           absl::FunctionRef<absl::Status(std::span<float>)> broadcast);

// Why a torn replica cannot go on.
absl::Status TornState();

}  // namespace lockstep::sync
