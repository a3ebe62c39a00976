#pragma once

#include <absl/functional/function_ref.h>

#include "sync/exchange.h"

namespace lockstep::sync {

// The size of the buffer that a state passes through.
inline constexpr int64_t kBroadcastFloats = 2 << 20;

enum class BroadcastRole : uint8_t { kSend, kReceive, kIgnore };

// Moves one replica's state and moments into those that take it, a piece at a time. One that needs
// several pieces leaves a taker torn until the last has arrived.
absl::Status BroadcastState(const Replica& replica, BroadcastRole role,
                            absl::FunctionRef<absl::Status(std::span<float>)> broadcast);

// Why a torn replica cannot go on.
absl::Status TornState();

}  // namespace lockstep::sync
