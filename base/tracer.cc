#include "base/tracer.h"

#include <utility>

#include "base/random.h"

namespace lockstep {

uint64_t ArrowId(int64_t kind, int64_t serial, int64_t from, int64_t to) {
  const Quad bits = Philox(
      {{static_cast<uint32_t>(kind), static_cast<uint32_t>(from), static_cast<uint32_t>(to)}},
      serial);
  // 52 bits, so that JavaScript reads it exactly.
  return (uint64_t{bits.word[0]} << 20 ^ bits.word[1]) | 1;
}

Tracer& Tracer::OfProcess() {
  // Never destroyed, since threads may outlive main.
  static auto* const tracer = new Tracer();
  return *tracer;
}

void Tracer::Add(Span span) {
  const int64_t room = this->room();
  if (room == 0) return;
  if (span.step < 0) span.step = step_.load(std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  if (harvest_.spans.empty()) harvest_.spans.reserve(room);
  if (std::ssize(harvest_.spans) < room) return harvest_.spans.push_back(span);
  if (!harvest_.full_at) harvest_.full_at = span.end;
}

bool Tracer::full() {
  const std::scoped_lock lock(mutex_);
  return harvest_.full_at.has_value();
}

Tracer::Harvest Tracer::Take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(harvest_, {});
}

}  // namespace lockstep
