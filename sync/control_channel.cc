#include "sync/control_channel.h"

#include <algorithm>
#include <cstring>

#include "base/math.h"

namespace lockstep::sync {

absl::StatusOr<std::string> Broadcast(ControlChannel& channel, int64_t workers,
                                      std::string_view bytes) {
  ASSIGN_OR_RETURN(const std::vector<double> sizes,
                   channel.Gather({{static_cast<double>(bytes.size())}}, workers));
  const auto size = static_cast<int64_t>(std::ranges::max(sizes));
  if (size == 0) return "";
  // A channel only copies its numbers, so any bits will do.
  std::vector<double> words(CeilDiv(std::ssize(bytes), 8));
  if (!bytes.empty()) std::memcpy(words.data(), bytes.data(), bytes.size());
  ASSIGN_OR_RETURN(words, channel.Gather(words, CeilDiv(size, 8)));
  return std::string(reinterpret_cast<const char*>(words.data()), size);
}

}  // namespace lockstep::sync
