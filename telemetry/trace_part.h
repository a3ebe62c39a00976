#pragma once

#include <span>
#include <string_view>

#include "base/tracer.h"
#include "lockstep/v1/profile.pb.h"

namespace lockstep::telemetry {

// The kinds of ArrowId.
enum class Arrow : uint8_t { kCollective, kPush, kPull };

inline uint64_t ArrowId(Arrow kind, int64_t serial, int64_t from, int64_t to) {
  return lockstep::ArrowId(static_cast<int64_t>(kind), serial, from, to);
}

// Empties the tracer.
v1::TracePart TakePart(Tracer& tracer);

inline Activity ActivityOf(const v1::TracePart::Span& span) {
  return static_cast<Activity>(span.activity());
}

std::string_view NameOf(Activity activity);

// Puts the parts on one clock, and cuts all where the first ran out of room. Returns whether any
// did.
bool Align(std::span<v1::TracePart> parts);

}  // namespace lockstep::telemetry
