#include "sync/control_channel.h"

#include <algorithm>
#include <cstring>

#include <absl/strings/str_join.h>

#include "base/math.h"

namespace lockstep::sync {

absl::StatusOr<std::vector<std::string>> GatherBytes(ControlChannel& channel, int64_t workers,
                                                     std::string_view bytes) {
  ASSIGN_OR_RETURN(const std::vector<double> sizes,
                   channel.Gather({{static_cast<double>(bytes.size())}}, workers));
  const auto words_for = [](auto size) { return CeilDiv(static_cast<int64_t>(size), 8); };
  int64_t total = 0;
  for (const double size : sizes) total += words_for(size);
  if (total == 0) return std::vector<std::string>(workers);

  // A channel only copies its numbers, so any bits will do.
  std::vector<double> words(words_for(bytes.size()));
  std::ranges::copy(bytes, reinterpret_cast<char*>(words.data()));
  ASSIGN_OR_RETURN(words, channel.Gather(words, total));
  std::vector<std::string> all;
  all.reserve(workers);
  for (const double* next = words.data(); const double size : sizes) {
    all.emplace_back(reinterpret_cast<const char*>(next), static_cast<size_t>(size));
    next += words_for(size);
  }
  return all;
}

absl::StatusOr<std::string> Broadcast(ControlChannel& channel, int64_t workers,
                                      std::string_view bytes) {
  ASSIGN_OR_RETURN(const std::vector<std::string> all, GatherBytes(channel, workers, bytes));
  return absl::StrJoin(all, "");
}

}  // namespace lockstep::sync
