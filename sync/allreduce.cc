#include "sync/allreduce.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>

#include "ops/optim/flat_norm.h"
#include "sync/bucket_sum.h"
#include "sync/chain_sum.h"
#include "sync/shared_sum.h"
#include "sync/state_transfer.h"

namespace lockstep::sync {
namespace {

class Allreduce : public Exchange {
 public:
  Allreduce(std::unique_ptr<ops::Collectives> collectives, SumOrder order, std::stop_token stop)
      : order_(order),
        stop_(std::move(stop)),
        group_(std::move(collectives)),
        pump_([this](const std::stop_token& stop) { Pump(stop); }) {}

  absl::StatusOr<ResumePoint> Join(const Replica& replica, int64_t steps) override {
    // Workers with slices keep their exchange, and end every generation level.
    if (transfer_ && replica.optimizer->slice() != nullptr) return ResumePoint{steps, steps};
    replica_ = replica;
    const bool torn = replica.torn != nullptr && *replica.torn;
    ASSIGN_OR_RETURN(const std::vector<double> all,
                     Gather({{torn ? -1 : static_cast<double>(steps)}}, group_->size()));
    const auto furthest = std::ranges::max_element(all);
    if (*furthest < static_cast<double>(steps)) return TornState();
    const bool level = std::ranges::min(all) == *furthest;
    if (!level && replica.optimizer->slice() != nullptr)
      return absl::AbortedError("the workers have started from different checkpoints");
    RETURN_IF_ERROR(ConnectDevices());
    if (!group_->uses_network() && !devices_ && !replica.chain) {
      ASSIGN_OR_RETURN(shared_,
                       SharedSum::Join(*this, group_->rank(), group_->size(), replica, stop_));
    }
    const std::scoped_lock lock(mutex_);
    BlockTransfer& transfer = transfer_.emplace(devices_ ? *devices_ : *group_, *replica.backend);
    if (replica.chain) {
      ASSIGN_OR_RETURN(chain_,
                       ChainSum::Create(replica_, *replica.chain, group_->rank(), transfer));
    } else {
      sum_.emplace(devices_ ? *devices_ : *group_, replica,
                   order_ == SumOrder::kAny && !group_->encrypted());
    }
    // Last, since after a failure the caller keeps its old count of steps.
    if (!level) {
      const int root = static_cast<int>(furthest - all.begin());
      const BroadcastRole role = root == group_->rank()            ? BroadcastRole::kSend
                                 : all[group_->rank()] < *furthest ? BroadcastRole::kReceive
                                                                   : BroadcastRole::kIgnore;
      RETURN_IF_ERROR(status_);
      RETURN_IF_ERROR(BroadcastState(replica, role, [&](std::span<float> piece) {
        return Wait(group_->StartBroadcast(piece, root));
      }));
    }
    steps = static_cast<int64_t>(*furthest);
    return ResumePoint{steps, steps};
  }

  std::optional<ops::Address> PlaceOfSum(int number) override {
    return shared_ ? std::optional(shared_->PlaceOf(number)) : std::nullopt;
  }

  absl::Status Begin(const Contribution& contribution) override {
    const std::scoped_lock lock(mutex_);
    contribution_ = contribution;
    RETURN_IF_ERROR(shared_ || chain_ ? absl::OkStatus() : BeginBuckets());
    if (!update_) {
      RETURN_IF_ERROR(RecordUpdate());
    }
    return replica_.optimizer->Prepare(contribution.learning_rate,
                                       contribution.step - replica_.first_step);
  }

  absl::Status Offer(Range floats) override {
    if (shared_) return absl::OkStatus();
    RETURN_IF_ERROR(devices_ ? absl::OkStatus() : own_.Fetch(floats));
    const Stopwatch wait({Activity::kCommunication, "offer bucket"}, &waited_);
    const std::scoped_lock lock(mutex_);
    sum_->Add(floats);
    if (group_->uses_network()) offered_.notify_one();
    return Advance();
  }

  absl::Status AddToChain(std::span<const GradientPart> parts, Range shards) override {
    const std::scoped_lock lock(mutex_);
    if (status_.ok()) status_ = chain_->Add(parts, shards);
    return status_;
  }

  absl::Status Finish() override {
    const std::scoped_lock lock(mutex_);
    if (chain_ && status_.ok()) status_ = chain_->Finish();
    RETURN_IF_ERROR(chain_ ? status_ : shared_ ? shared_->Add(contribution_) : AwaitSum());
    if (devices_) {
      // A peer that aborted has sent garbage, which looks whole here. But it never gets this far.
      RETURN_IF_ERROR(GatherCounted({{1.}}, std::vector<double>(group_->size(), 1)).status());
    }
    if (device_total_) {
      RETURN_IF_ERROR(replica_.backend->Upload(
          std::as_bytes(std::span(sum_->total(), replica_.segments.size())),
          device_total_->address()));
    }
    RETURN_IF_ERROR(update_->ReplayOrTrace());
    if (weights_.empty()) return absl::OkStatus();
    if (status_.ok()) status_ = transfer_->AllGather(weights_);
    RETURN_IF_ERROR(status_);
    return average_ ? average_->ReplayOrTrace() : absl::OkStatus();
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
    if (chain_) return chain_->Norm();
    return ops::NormOf(*replica_.backend, {ops::FlatBuffer{total()}}, replica_.segments.parameters);
  }

  absl::StatusOr<std::vector<v1::TracePart>> TakeServerTraces() override {
    return std::vector<v1::TracePart>();
  }

  Traffic TakeTraffic() override {
    const std::scoped_lock lock(mutex_);
    Traffic traffic = shared_ ? shared_->TakeTraffic() : sum_ ? sum_->TakeTraffic() : Traffic();
    const Traffic blocks = transfer_ ? transfer_->TakeTraffic() : Traffic();
    traffic.sent_bytes += blocks.sent_bytes;
    traffic.received_bytes += blocks.received_bytes;
    traffic.waited += blocks.waited + std::exchange(waited_, {});
    return traffic;
  }

  bool waits_for_device() const override { return !devices_; }

  std::string transport() const override {
    if (shared_) return "shared memory";
    return devices_ ? devices_->transport() : group_->transport() + fallback_reason_;
  }

 private:
  // On the device.
  ops::Address total() const {
    if (chain_) return chain_->total();
    if (device_total_) return device_total_->address();
    return shared_ ? shared_->total() : ops::Address(sum_->total());
  }

  absl::Status BeginBuckets() {
    if (!devices_) {
      own_.Reset(*replica_.backend, contribution_.sums, replica_.segments.size());
      return sum_->Begin(contribution_, own_.all());
    }
    device_sums_.clear();
    for (const ops::Address sum : contribution_.sums) device_sums_.push_back(sum.As<float>());
    return sum_->Begin(contribution_, device_sums_);
  }

  // Keeps bytes moving while the trainer's thread computes.
  void Pump(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { offered_.notify_one(); });
    std::unique_lock lock(mutex_);
    // A group of devices moves its own, and belongs to the trainer's thread.
    const auto sums_here = [&] { return sum_ && !devices_; };
    while (!stop.stop_requested() && status_.ok()) {
      status_ = sums_here() ? sum_->Advance() : group_->Poll().status();
      const bool busy = group_->uses_network() && sums_here() && !sum_->done();
      offered_.wait_for(lock, std::chrono::microseconds(busy ? 100 : 5000));
    }
  }

  absl::Status AwaitSum() {
    const Stopwatch wait({Activity::kCommunication, "wait for the sum"}, &waited_);
    while (!sum_->done()) {
      if (status_.ok()) status_ = (devices_ ? devices_ : group_)->Wait();
      RETURN_IF_ERROR(Advance());
    }
    // If the pump has failed in the last round, the sum looks done.
    return status_;
  }

  absl::Status Advance() {
    if (status_.ok()) status_ = sum_->Advance();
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
    std::vector<int> ranks(parts.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    for (const Round& round : PlanAllGather(ranks, parts, group_->rank())) {
      std::vector<Range> sent(ranks.size());
      std::vector<Range> received(ranks.size());
      for (const Transfer& send : round.sends) sent[send.peer] = send.floats;
      for (const Transfer& receipt : round.receives) received[receipt.peer] = receipt.floats;
      RETURN_IF_ERROR(
          Wait(group_->StartAllToAll(gathered_.data(), sent, gathered_.data(), received)));
    }
    std::vector<double> all(floats / 2);
    if (!all.empty()) std::memcpy(all.data(), gathered_.data(), floats * 4);
    return all;
  }

  // Either every worker gets such a group, or none does.
  absl::Status ConnectDevices() {
    // NCCL has no encryption.
    if (group_->encrypted()) return absl::OkStatus();
    ops::Backend& backend = *replica_.backend;
    ASSIGN_OR_RETURN(std::vector<double> identities,
                     Gather({{static_cast<double>(backend.identity())}}, group_->size()));
    std::ranges::sort(identities);
    if (identities[0] == 0) return absl::OkStatus();
    fallback_reason_ = ", since workers share a GPU";
    if (std::ranges::adjacent_find(identities) != identities.end()) return absl::OkStatus();

    const absl::StatusOr<std::string> made = group_->rank() == 0 ? backend.NewUniqueId() : "";
    ASSIGN_OR_RETURN(const std::string unique_id,
                     Broadcast(*this, group_->size(), made.value_or("")));
    absl::StatusOr<std::unique_ptr<ops::Collectives>> devices =
        made.status().ok() ? absl::UnavailableError("") : made.status();
    if (!unique_id.empty()) {
      devices = backend.JoinGroup(
          {unique_id, group_->rank(), group_->size(), std::chrono::minutes(2), stop_});
    }
    ASSIGN_OR_RETURN(const std::vector<double> joined,
                     Gather({{devices.ok() ? 1. : 0.}}, group_->size()));
    fallback_reason_ = absl::StrCat(", since ", devices.status().message().empty()
                                                    ? "NCCL failed on another worker"
                                                    : devices.status().message());
    const std::scoped_lock lock(mutex_);
    if (std::ranges::min(joined) == 1) devices_ = *std::move(devices);
    return absl::OkStatus();
  }

  absl::Status RecordUpdate() {
    ops::Backend& backend = *replica_.backend;
    const ops::Optimizer& optimizer = *replica_.optimizer;
    if (!chain_ && !devices_ && !backend.reads_host_memory()) {
      ASSIGN_OR_RETURN(device_total_, backend.Allocate(replica_.segments.size() * 4));
    }
    const ops::Address sum = total();
    const ops::OptimizerSlice* slice = optimizer.slice();
    ops::Program update;
    if (slice != nullptr && slice->has_sliced_sum) {
      optimizer.AppendAfterSquares(sum, update);
    } else {
      optimizer.Append(1, {{{0, 1}, 0}}, {&sum, 1}, update);
    }
    ASSIGN_OR_RETURN(update_, backend.Record(std::move(update)));
    if (slice == nullptr) return absl::OkStatus();
    for (const auto& [floats, owner, local] : slice->partition.blocks()) {
      const ops::Address weights = replica_.state.At(floats.begin);
      weights_.push_back({owner, weights, weights, floats.size()});
    }
    ops::Program average;
    optimizer.AppendAverage(average);
    if (average.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(average_, backend.Record(std::move(average)));
    return absl::OkStatus();
  }

  const SumOrder order_;
  const std::stop_token stop_;
  Replica replica_{};
  Contribution contribution_{};
  std::unique_ptr<SharedSum> shared_;
  Duration waited_{};
  HostSums own_;
  std::vector<float*> device_sums_;
  Inbox gathered_;
  std::unique_ptr<ops::Buffer> device_total_;
  std::unique_ptr<ops::Recording> update_;
  // With a sliced optimizer: the weights that each worker updates, and what follows their arrival.
  std::vector<BlockTransfer::Run> weights_;
  std::unique_ptr<ops::Recording> average_;

  std::mutex mutex_;
  std::condition_variable offered_;
  std::unique_ptr<ops::Collectives> group_;
  std::optional<BucketSum> sum_;
  std::optional<BlockTransfer> transfer_;
  std::unique_ptr<ChainSum> chain_;
  // After the sums, since freeing device memory waits for what this has queued.
  std::unique_ptr<ops::Collectives> devices_;
  // Why GPUs go through the host.
  std::string fallback_reason_;
  absl::Status status_;

  std::jthread pump_;
};

}  // namespace

std::unique_ptr<Exchange> NewAllreduce(std::unique_ptr<ops::Collectives> collectives,
                                       SumOrder order, std::stop_token stop) {
  return std::make_unique<Allreduce>(std::move(collectives), order, std::move(stop));
}

}  // namespace lockstep::sync
