#include "telemetry/trace_part.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

namespace lockstep::telemetry {

v1::TracePart TakePart(Tracer& tracer) {
  const Tracer::Harvest harvest = tracer.Take();
  v1::TracePart part;
  std::map<std::string_view, int32_t> places;
  const auto place_of = [&](std::string_view text) {
    const auto [entry, is_new] = places.try_emplace(text, part.texts_size());
    if (is_new) part.add_texts(text);
    return entry->second;
  };
  for (const Span& span : harvest.spans) {
    v1::TracePart::Span& packed = *part.add_spans();
    packed.set_activity(static_cast<int32_t>(span.activity));
    packed.set_name(place_of(span.name));
    packed.set_layer(place_of(span.layer));
    packed.set_track(place_of(span.track));
    packed.set_lane(span.lane);
    packed.set_begin(Nanoseconds(span.begin));
    packed.set_duration(Nanoseconds(span.end) - packed.begin());
    packed.set_step(span.step);
    packed.set_amount(span.amount);
    packed.set_sends(span.sends);
    packed.set_receives(span.receives);
  }
  if (harvest.full_at) part.set_full_at(Nanoseconds(*harvest.full_at));
  return part;
}

std::string_view NameOf(Activity activity) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"step", "data_wait", "communication", "forward", "backward",
                                       "update", "data", "transfer", "evaluation", "checkpoint"});
  return kNames.at(static_cast<size_t>(activity));
}

bool Align(std::span<v1::TracePart> parts) {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  int64_t cut = kNever;
  for (const v1::TracePart& part : parts) {
    if (part.full_at() != 0) cut = std::min(cut, part.full_at() + part.clock_offset());
  }
  for (v1::TracePart& part : parts) {
    for (auto& span : *part.mutable_spans()) span.set_begin(span.begin() + part.clock_offset());
    erase_if(*part.mutable_spans(),
             [&](const auto& span) { return span.begin() + span.duration() >= cut; });
  }
  return cut != kNever;
}

}  // namespace lockstep::telemetry
