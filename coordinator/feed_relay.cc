#include "coordinator/feed_relay.h"

#include <algorithm>
#include <utility>

namespace lockstep::coordinator {

absl::StatusOr<std::optional<v1::Drawn>> FeedRelay::Draw(const std::string& job,
                                                         const v1::Draw& draw, Instant deadline) {
  constexpr size_t kMaxOpenRequests = 1024;
  const std::string key = draw.SerializeAsString();
  std::unique_lock lock(mutex_);
  // Each look finds the request anew, since it may have been dropped during the wait.
  do {
    std::map<std::string, Request>& requests = jobs_[job].requests;
    if (requests.size() >= kMaxOpenRequests && !requests.contains(key))
      return absl::ResourceExhaustedError("the job has too many open requests for samples");
    Request& request = requests[key];
    if (request.answer) return std::move(requests.extract(key).mapped().answer);
    request.last_asked = Now();
    if (request.number != 0) continue;
    request.number = next_number_++;
    request.draw = draw;
    changed_.notify_all();
  } while (changed_.wait_until(lock, deadline) == std::cv_status::no_timeout);
  return std::nullopt;
}

v1::ServeSamplesResponse FeedRelay::Serve(const v1::ServeSamplesRequest& request,
                                          Instant deadline) {
  std::unique_lock lock(mutex_);
  for (auto& [key, open] : jobs_[request.job()].requests) {
    if (open.number != request.number()) continue;
    open.answer = request.drawn();
    changed_.notify_all();
  }
  v1::ServeSamplesResponse response;
  do {
    Queue& queue = jobs_[request.job()];
    queue.last_served = Now();
    for (const auto& [key, open] : queue.requests) {
      if (open.answer || (response.number() != 0 && response.number() < open.number)) continue;
      response.set_number(open.number);
      *response.mutable_draw() = open.draw;
    }
  } while (response.number() == 0 &&
           changed_.wait_until(lock, deadline) == std::cv_status::no_timeout);
  return response;
}

std::vector<std::string> FeedRelay::TakeStarved(Instant now, Duration timeout) {
  constexpr std::chrono::seconds kAbandoned(5);
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> starved;
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    auto& [job, queue] = *entry;
    std::erase_if(queue.requests,
                  [&](const auto& open) { return now - open.second.last_asked > kAbandoned; });
    const bool is_silent = now - queue.last_served > timeout;
    if (is_silent && !queue.requests.empty()) starved.push_back(job);
    entry = is_silent ? jobs_.erase(entry) : std::next(entry);
  }
  return starved;
}

}  // namespace lockstep::coordinator
