#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace lockstep {

// What a span is of, and what its amount counts.
enum class Activity : uint8_t {
  kStep,  // samples
  kDataWait,
  kCommunication,
  kForward,   // operations
  kBackward,  // operations
  kUpdate,    // operations
  kLoad,      // samples
  kTransfer,  // bytes
  kEvaluation,
  kCheckpoint,
};

// Its texts must last until it has been taken from the tracer.
struct Span {
  Activity activity;
  std::string_view name;
  std::string_view layer;
  // Spans of one track and lane nest, or follow each other.
  std::string_view track = "steps";
  int lane = 0;
  Instant begin;
  Instant end;
  // The tracer's own if negative.
  int64_t step = -1;
  int64_t amount = 0;
  // The ids of the arrows that leave and reach it, or 0.
  uint64_t sends = 0;
  uint64_t receives = 0;
};

// An id that the two ends of a transfer can each work out.
uint64_t ArrowId(int64_t kind, int64_t serial, int64_t from, int64_t to);

// Keeps a bounded number of spans while it is on. Thread-safe.
class Tracer {
 public:
  struct Harvest {
    std::vector<Span> spans;
    // When the first span found no room.
    std::optional<Instant> full_at;
  };

  // For a trainer, which has a process to itself.
  static Tracer& OfProcess();

  // A room of 0 turns it off. The spans stay either way.
  void SetRoom(int64_t spans) { room_ = spans; }
  int64_t room() const { return room_.load(std::memory_order_relaxed); }
  bool on() const { return room() > 0; }
  void SetStep(int64_t step) { step_.store(step, std::memory_order_relaxed); }

  void Add(Span span);
  bool full();
  Harvest Take();

 private:
  std::atomic<int64_t> room_ = 0;
  std::atomic<int64_t> step_ = 0;
  std::mutex mutex_;
  Harvest harvest_;
};

// A span from its construction to its destruction, whose length is also added to `total`.
class Stopwatch {
 public:
  explicit Stopwatch(const Span& span, Duration* total = nullptr,
                     Tracer& tracer = Tracer::OfProcess())
      : span_(span), total_(total), tracer_(tracer) {
    span_.begin = Now();
  }
  Stopwatch(const Stopwatch&) = delete;
  ~Stopwatch() {
    span_.end = Now();
    if (total_ != nullptr) *total_ += span_.end - span_.begin;
    tracer_.Add(span_);
  }

  Span& span() { return span_; }

 private:
  Span span_;
  Duration* total_;
  Tracer& tracer_;
};

}  // namespace lockstep
