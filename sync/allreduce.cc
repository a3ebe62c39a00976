#include "sync/allreduce.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "ops/norm.h"
#include "sync/bucket_sum.h"

namespace lockstep::sync {
namespace {

class Allreduce : public Exchange {
 public:
  Allreduce(std::unique_ptr<Collectives> collectives, SumOrder order)
      : group_(std::move(collectives)),
        sum_(*group_, order == SumOrder::kAny),
        pump_([this](const std::stop_token& stop) { Pump(stop); }) {}

  absl::StatusOr<Standing> Join(const Replica& replica, int64_t steps) override {
    replica_ = replica;
    ASSIGN_OR_RETURN(const std::vector<double> all,
                     Gather({{static_cast<double>(steps)}}, group_->size()));
    const auto furthest = std::ranges::max_element(all);
    RETURN_IF_ERROR(TakeStateFrom(static_cast<int>(furthest - all.begin())));
    RETURN_IF_ERROR(RecordUpdate());
    steps = static_cast<int64_t>(*furthest);
    return Standing{steps, steps};
  }

  absl::Status Begin(const Contribution& contribution) override {
    const std::scoped_lock lock(mutex_);
    own_.Reset(*replica_.backend, contribution.sums, replica_.segments.size());
    sum_.Begin(contribution.step, contribution.leaves, contribution.hands, own_, total_.data());
    return replica_.optimizer->Prepare(contribution.learning_rate,
                                       contribution.step - replica_.first_step);
  }

  absl::Status Offer(Range floats) override {
    RETURN_IF_ERROR(own_.Fetch(floats));
    const Stopwatch wait({Activity::kCommunication, "offer bucket"}, &waited_);
    const std::scoped_lock lock(mutex_);
    sum_.Add(floats);
    if (group_->uses_network()) offered_.notify_one();
    return Advance();
  }

  absl::Status Finish() override {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(AwaitSum());
    if (device_total_) {
      RETURN_IF_ERROR(replica_.backend->Upload(
          std::as_bytes(total_.part({0, replica_.segments.size()})), device_total_->address()));
    }
    return update_->ReplayOrTrace();
  }

  absl::StatusOr<std::vector<double>> Gather(std::span<const double> values,
                                             int64_t total) override {
    const std::scoped_lock lock(mutex_);
    std::vector<double> counts(group_->size(), 1);
    ASSIGN_OR_RETURN(counts, GatherCounted({{static_cast<double>(values.size())}}, counts));
    ASSIGN_OR_RETURN(std::vector<double> all, GatherCounted(values, counts));
    if (std::ssize(all) != total) return absl::InternalError("the workers are out of step");
    return all;
  }

  absl::Status FetchMoments(int64_t /*steps*/) override { return absl::OkStatus(); }

  absl::StatusOr<double> GradientNorm() override {
    return std::sqrt(ops::SquaredNorm(total_.part({0, replica_.segments.parameters})));
  }

  absl::StatusOr<std::vector<v1::TracePart>> TakeServerTraces() override {
    return std::vector<v1::TracePart>();
  }

  Traffic TakeTraffic() override {
    const std::scoped_lock lock(mutex_);
    Traffic traffic = sum_.TakeTraffic();
    traffic.waited = std::exchange(waited_, {});
    return traffic;
  }

  std::string transport() const override { return group_->transport(); }

 private:
  // Keeps bytes moving while the trainer's thread computes.
  void Pump(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { offered_.notify_one(); });
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested() && Advance().ok()) {
      const bool busy = group_->uses_network() && !sum_.done();
      offered_.wait_for(lock, std::chrono::microseconds(busy ? 100 : 5000));
    }
  }

  absl::Status AwaitSum() {
    const Stopwatch wait({Activity::kCommunication, "wait for the sum"}, &waited_);
    while (!sum_.done()) {
      RETURN_IF_ERROR(Wait());
      RETURN_IF_ERROR(Advance());
    }
    return absl::OkStatus();
  }

  absl::Status Advance() {
    if (status_.ok()) status_ = sum_.Advance();
    return status_;
  }

  absl::Status Wait(const absl::Status& started = absl::OkStatus()) {
    status_.Update(started);
    if (status_.ok()) status_ = group_->Wait();
    return status_;
  }

  absl::StatusOr<std::vector<double>> GatherCounted(std::span<const double> values,
                                                    std::span<const double> counts) {
    RETURN_IF_ERROR(status_);
    std::vector<Range> parts;
    int64_t floats = 0;
    for (const double count : counts) {
      parts.push_back({floats, floats + 2 * static_cast<int64_t>(count)});
      floats = parts.back().end;
    }
    RETURN_IF_ERROR(gathered_.Reserve(floats));
    std::ranges::copy(std::as_bytes(values),
                      std::as_writable_bytes(gathered_.part(parts[group_->rank()])).begin());
    RETURN_IF_ERROR(Wait(group_->StartAllGather(gathered_.data(), parts)));
    std::vector<double> all(floats / 2);
    std::memcpy(all.data(), gathered_.data(), floats * 4);
    return all;
  }

  // Nothing changes here until all of it has arrived.
  absl::Status TakeStateFrom(int root) {
    std::vector<std::pair<ops::Address, Range>> rows = {
        {replica_.state, {0, replica_.segments.size()}}};
    for (const ops::Address moment : replica_.optimizer->moments()) {
      const int64_t begin = rows.back().second.end;
      rows.push_back({moment, {begin, begin + replica_.segments.parameters}});
    }
    const Range whole = {0, rows.back().second.end};
    Inbox copy;
    RETURN_IF_ERROR(copy.Reserve(whole.end));
    for (const auto& [address, range] : rows) {
      RETURN_IF_ERROR(
          replica_.backend->Download(address, std::as_writable_bytes(copy.part(range))));
    }
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(Wait(group_->StartBroadcast(copy.part(whole), root)));
    for (const auto& [address, range] : rows) {
      RETURN_IF_ERROR(replica_.backend->Upload(std::as_bytes(copy.part(range)), address));
    }
    return absl::OkStatus();
  }

  absl::Status RecordUpdate() {
    RETURN_IF_ERROR(total_.Reserve(replica_.segments.size()));
    ops::Address total(total_.data());
    if (!replica_.backend->reads_host_memory()) {
      ASSIGN_OR_RETURN(device_total_, replica_.backend->Allocate(replica_.segments.size() * 4));
      total = device_total_->address();
    }
    ops::Program program;
    replica_.optimizer->Append(1, {{{0, 1}, 0}}, {&total, 1}, program);
    ASSIGN_OR_RETURN(update_, replica_.backend->Record(std::move(program)));
    return absl::OkStatus();
  }

  Replica replica_{};
  Duration waited_{};
  HostSums own_;
  Inbox total_;
  Inbox gathered_;
  std::unique_ptr<ops::Buffer> device_total_;
  std::unique_ptr<ops::Recording> update_;

  std::mutex mutex_;
  std::condition_variable offered_;
  const std::unique_ptr<Collectives> group_;
  BucketSum sum_;
  absl::Status status_;

  std::jthread pump_;
};

}  // namespace

std::unique_ptr<Exchange> NewAllreduce(std::unique_ptr<Collectives> collectives, SumOrder order) {
  return std::make_unique<Allreduce>(std::move(collectives), order);
}

}  // namespace lockstep::sync
