#include "coordinator/pending_checkpoints.h"

#include <algorithm>
#include <utility>

#include "job/checkpoint_parts.h"

namespace lockstep::coordinator {
namespace {

bool IsSettled(const v1::PendingCheckpoint& pending) {
  return pending.tickets_size() >= pending.checkpoint().parts_size();
}

}  // namespace

void PendingCheckpoints::Discard(const v1::Checkpoint& checkpoint) {
  std::ranges::move(job::FilesOf(checkpoint), std::back_inserter(discarded_));
}

// Each worker sends its parts in order, so what these lack will never come.
void PendingCheckpoints::DropOlderThan(int64_t steps, int64_t generation, const std::string& kept) {
  erase_if(pending_, [&](const v1::PendingCheckpoint& other) {
    const bool is_older =
        other.checkpoint().sha256() != kept &&
        std::pair(other.checkpoint().steps(), other.generation()) <= std::pair(steps, generation);
    if (is_older) Discard(other.checkpoint());
    return is_older;
  });
}

std::optional<v1::Checkpoint> PendingCheckpoints::Add(const v1::Checkpoint& part,
                                                      const v1::TaskReport& report) {
  if (part.parts().empty()) {
    DropOlderThan(part.steps(), report.generation(), "");
    return part;
  }
  const auto found = std::ranges::find_if(
      pending_, [&](const auto& it) { return it.checkpoint().sha256() == part.sha256(); });
  const bool is_first = found == pending_.end();
  v1::PendingCheckpoint& pending = is_first ? *pending_.Add() : *found;
  if (is_first) {
    *pending.mutable_checkpoint() = part;
    pending.set_generation(report.generation());
  }
  if (std::ranges::count(pending.tickets(), report.ticket()) > 0) return std::nullopt;
  pending.add_tickets(report.ticket());
  auto& parts = *pending.mutable_checkpoint()->mutable_parts();
  for (int i = 0; i < std::min(parts.size(), part.parts_size()); ++i) {
    if (!part.parts(i).empty()) parts[i] = part.parts(i);
  }
  if (!IsSettled(pending)) return std::nullopt;

  // It stays without its parts, so that a report that comes twice is known.
  v1::Checkpoint whole = pending.checkpoint();
  for (std::string& name : parts) name.clear();
  DropOlderThan(whole.steps(), pending.generation(), whole.sha256());
  if (std::ranges::count(whole.parts(), "") == 0) return whole;
  Discard(whole);
  return std::nullopt;
}

bool PendingCheckpoints::AwaitsPartOf(int64_t generation) const {
  return std::ranges::any_of(pending_, [&](const v1::PendingCheckpoint& pending) {
    return pending.generation() == generation && !IsSettled(pending);
  });
}

void PendingCheckpoints::Clear() {
  for (const v1::PendingCheckpoint& pending : pending_) Discard(pending.checkpoint());
  pending_.Clear();
}

}  // namespace lockstep::coordinator
