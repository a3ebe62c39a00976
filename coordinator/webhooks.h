#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "lockstep/v1/job.pb.h"

namespace lockstep::coordinator {

// Holds further webhooks, as NAME=URL between spaces, and keeps them out of process lists.
inline constexpr char kWebhooksVariable[] = "LOCKSTEP_WEBHOOKS";

// By name. A URL is often a secret, so no message has one.
using WebhookUrls = std::map<std::string, std::string>;

// Each is NAME=URL.
absl::StatusOr<WebhookUrls> ParseWebhooks(const std::vector<std::string>& given);
absl::Status CheckWebhook(const v1::JobSpec& spec, const WebhookUrls& urls);

// Posts the ends of jobs. Each webhook has a thread, so a slow one holds up nothing else.
// Thread-safe.
class WebhookCaller {
 public:
  // Is given a job's id and how its call went, once that is not to be tried again.
  using Settle = std::function<void(const std::string& job, const std::string& note)>;

  explicit WebhookCaller(WebhookUrls urls) : urls_(std::move(urls)) {}

  // Returns at once.
  void Add(const v1::Job& job);
  void Start(const Settle& settle);
  // Leaves unsettled what is not through. With `last_try`, new calls are first tried once.
  void Stop(bool last_try);

 private:
  struct Call {
    std::string job;
    std::string webhook;
    std::string body;
    int attempts = 0;
  };

  // `name` is "" for the webhooks that are no longer allowed.
  void Serve(const std::string& name, const Settle& settle);

  const WebhookUrls urls_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // By webhook, and then by when each is due.
  std::map<std::string, std::multimap<Instant, Call>> calls_;
  bool stopping_ = false;
  std::atomic<bool> abandoned_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep::coordinator
