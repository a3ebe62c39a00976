#include "train/diagnose/profiler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "telemetry/analysis.h"
#include "telemetry/chrome_trace.h"
#include "telemetry/trace_part.h"
#include "train/execute/gather.h"

namespace lockstep::train {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
// Of all workers together.
constexpr int64_t kMaxSpans = 300'000;
// In which a new generation's loader and caches fill.
constexpr int64_t kWarmUpSteps = 3;

}  // namespace

Profiler::Profiler(const std::optional<v1::TraceOrder>& order, Range steps,
                   const RankInfo& rank_info, sync::Exchange* exchange,
                   const std::vector<std::string>& names)
    : rank_info_(rank_info), exchange_(exchange), names_(names), pending_(order.has_value()) {
  if (!order) return;
  open_ended_ = order->steps() == 0;
  window_.begin = order->start_step() > 0
                      ? std::max(order->start_step() - 1, steps.begin)
                      : std::max(steps.begin, std::min(steps.begin + kWarmUpSteps, steps.end - 1));
  window_.end = open_ended_ ? kNever : window_.begin + order->steps();
}

Profiler::~Profiler() {
  if (pending_) Tracer::OfProcess().SetRoom(0);
}

int64_t Profiler::NextSyncPoint(int64_t steps) const {
  if (!pending_) return kNever;
  return steps < window_.begin ? window_.begin : window_.end;
}

absl::Status Profiler::Start() {
  if (!open_ended_) {
    // What an interrupted attempt left.
    Tracer::OfProcess().Take();
    if (rank_info_.rank == 0 && exchange_ != nullptr) {
      RETURN_IF_ERROR(exchange_->TakeServerTraces().status());
    }
  }
  Tracer::OfProcess().SetRoom(std::max<int64_t>(2000, kMaxSpans / rank_info_.workers));
  return absl::OkStatus();
}

absl::StatusOr<bool> Profiler::IsAnyFull() const {
  const bool full = Tracer::OfProcess().full();
  if (exchange_ == nullptr) return full;
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   exchange_->Gather({{full ? 1. : 0.}}, rank_info_.workers));
  return std::ranges::count(all, 1) > 0;
}

// Nobody leaves a gather before everybody has entered it. So each gather bounds the difference of
// two clocks from both sides, and the middle of the tightest bounds is taken.
absl::StatusOr<std::vector<int64_t>> Profiler::ClockOffsets() const {
  constexpr int kRounds = 16;
  std::vector<int64_t> offsets(rank_info_.workers);
  if (rank_info_.workers == 1) return offsets;
  std::vector<double> stamps;
  for (int round = 0; round < kRounds; ++round) {
    stamps.push_back(static_cast<double>(Nanoseconds(Now())));
    RETURN_IF_ERROR(exchange_->Gather({{0.}}, rank_info_.workers).status());
    stamps.push_back(static_cast<double>(Nanoseconds(Now())));
  }
  ASSIGN_OR_RETURN(const auto all, GatherLists(stamps, rank_info_, exchange_));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    double low = std::numeric_limits<double>::lowest();
    double high = std::numeric_limits<double>::max();
    for (size_t i = 0; i < stamps.size(); i += 2) {
      low = std::max(low, all[0][i] - all[rank][i + 1]);
      high = std::min(high, all[0][i + 1] - all[rank][i]);
    }
    offsets[rank] = static_cast<int64_t>((low + high) / 2);
  }
  return offsets;
}

absl::StatusOr<std::vector<v1::TracePart>> Profiler::Collect() const {
  Tracer::OfProcess().SetRoom(0);
  ASSIGN_OR_RETURN(const std::vector<int64_t> offsets, ClockOffsets());
  std::vector<std::string> serialized = {
      telemetry::TakePart(Tracer::OfProcess()).SerializeAsString()};
  if (rank_info_.workers > 1) {
    ASSIGN_OR_RETURN(serialized, sync::GatherBytes(*exchange_, rank_info_.workers, serialized[0]));
  }
  std::vector<v1::TracePart> parts;
  if (rank_info_.rank != 0) return parts;
  for (const std::string& bytes : serialized) {
    v1::TracePart& part = parts.emplace_back();
    if (!part.ParseFromString(bytes)) {
      return absl::InternalError("a worker's trace is damaged");
    }
    part.set_clock_offset(offsets[parts.size() - 1]);
  }
  if (exchange_ != nullptr) {
    ASSIGN_OR_RETURN(auto servers, exchange_->TakeServerTraces());
    std::ranges::move(servers, std::back_inserter(parts));
  }
  for (size_t i = 0; i < parts.size(); ++i) parts[i].set_process(rank_info_.NameOf(i, names_));
  return parts;
}

absl::StatusOr<std::optional<Profiler::Trace>> Profiler::AtSyncPoint(int64_t steps, bool last) {
  if (!pending_ || steps < window_.begin) return std::nullopt;
  if (!last && steps < window_.end) {
    if (!Tracer::OfProcess().on()) {
      RETURN_IF_ERROR(Start());
    }
    ASSIGN_OR_RETURN(const bool full, IsAnyFull());
    if (!full) return std::nullopt;
  }
  pending_ = false;
  ASSIGN_OR_RETURN(std::vector<v1::TracePart> parts, Collect());
  const bool cut_short = telemetry::Align(parts);
  v1::Profile profile = telemetry::Analyse(parts);
  if (profile.workers().empty() && !cut_short) return std::nullopt;
  profile.set_cut_short(cut_short);
  return Trace{telemetry::ChromeTrace(parts), std::move(profile)};
}

}  // namespace lockstep::train
