#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/file_parts.h"
#include "job/checkpoint_parts.h"
#include "job/message_bytes.h"
#include "job/testing.h"
#include "model/testing.h"
#include "ops/core/host_backend.h"
#include "train/loop.h"

namespace lockstep::train {

// Seven shards, the last of them short; then a short batch that ends in a shard of one sample.
// BatchNorm, dropout, and convolutions that reach every kind of kernel.
inline std::vector<std::string> AwkwardJob(const std::vector<std::string>& more = {}) {
  const std::string layers =
      "model.layers=[conv2d: {out_channels: 16, kernel_size: 3, padding: 1}, batch_norm, relu,"
      " conv2d: {out_channels: 16, kernel_size: 3}, relu, max_pool2d: 2, dropout: 0.25, flatten,"
      " linear: 12, batch_norm, relu, linear: 6]";
  std::vector<std::string> settings = {layers,
                                       "data.synthetic={shape: [2, 6, 6], classes: 6, samples: 61}",
                                       "batch_size=26",
                                       "shard_size=4",
                                       "epochs=2",
                                       "eval.batch_size=5",
                                       "optimizer={lr: 0.02, momentum: 0.9}"};
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

inline Setup SetupFor(const std::vector<std::string>& settings) {
  const v1::JobSpec spec = job::SmallJob(settings);
  return Must(Setup::Create(spec, Must(data::Open(spec, {}))));
}

struct TrainResult {
  absl::StatusOr<std::string> weights;
  v1::Progress progress;
  std::vector<v1::JobEvent> events;
  // Their files, by steps.
  std::map<int64_t, std::string> checkpoints;
  // Of those in parts, which are then this worker's.
  std::map<int64_t, std::string> checkpoint_ids;
  std::string trace;
  std::optional<v1::Disagreement> disagreement;
};

// One worker of job::SmallJob(settings).
class TestWorker : public Observer {
 public:
  TestWorker(ops::Backend& backend, const std::vector<std::string>& settings,
             const Origin& origin = {}, std::optional<int64_t> memory_bytes = {})
      : setup_(SetupFor(settings)),
        training_(TrainLoop::Create(setup_, backend, *this, origin, "", memory_bytes)) {}

  // Of all its generations so far.
  TrainResult Run(const Generation& generation = {}) {
    absl::Status status = training_.ok() ? (*training_)->Run(generation) : training_.status();
    std::string weights;
    if (status.ok()) status = (*training_)->state().WriteWeights(model::AppendingTo(weights));
    result_.weights = status.ok() ? absl::StatusOr<std::string>(weights) : status;
    if (training_.ok()) result_.disagreement = (*training_)->disagreement();
    return result_;
  }

  const TrainLoop& training() const { return **training_; }
  const v1::Provenance& provenance() const { return (*training_)->state().provenance(); }

  void OnProgress(const v1::Progress& latest) override { result_.progress = latest; }
  void OnEvent(const v1::JobEvent& event) override { result_.events.push_back(event); }
  void OnTrace(const v1::Profile& /*profile*/, const std::string& json) override {
    result_.trace = json;
  }
  Path checkpoint_folder() const override { return folder_.path(); }
  void OnCheckpoint(const absl::StatusOr<v1::Checkpoint>& listing) override {
    if (!listing.ok()) return;
    const Path file = folder_.path() / job::FilesOf(*listing).at(0);
    result_.checkpoints[listing->steps()] = Must(ReadFile(file, 1 << 30));
    result_.checkpoint_ids[listing->steps()] = listing->sha256();
    RemoveFile(file);
  }

 private:
  const Setup setup_;
  const TemporaryFolder folder_ = Must(TemporaryFolder::Create());
  TrainResult result_;
  const absl::StatusOr<std::unique_ptr<TrainLoop>> training_;
};

inline TrainResult TrainWith(ops::Backend& backend, const std::vector<std::string>& settings,
                             const Origin& origin = {}) {
  return TestWorker(backend, settings, origin).Run();
}

inline void ExpectSameResult(const TrainResult& got, const TrainResult& want) {
  EXPECT_TRUE(Must(got.weights) == Must(want.weights));
  EXPECT_EQ(got.progress.train_loss(), want.progress.train_loss());
  EXPECT_EQ(job::CanonicalBytes(got.progress.eval()), job::CanonicalBytes(want.progress.eval()));
}

inline std::string JoinedCheckpoint(const std::vector<TrainResult>& workers, int64_t steps) {
  const TemporaryFolder folder = Must(TemporaryFolder::Create());
  PartJoiner joiner(Must(PendingFile::In(folder.path())), workers[0].checkpoint_ids.at(steps));
  for (const TrainResult& worker : workers) {
    Must(joiner.Add(worker.checkpoints.at(steps)));
    Must(joiner.EndPart());
  }
  Must(joiner.Commit(folder.path() / "joined"));
  return Must(ReadFile(folder.path() / "joined", 1 << 30));
}

// The distance between two runs' weights, as a share of how far the second has moved them.
inline double UpdateError(const TrainResult& got, const TrainResult& want,
                          const std::vector<std::string>& settings) {
  const model::Program model = SetupFor(settings).program;
  const std::vector<float> start = model::InitialState(model, 0);
  const std::vector<float> ours = Must(model::StateIn(model, Must(got.weights)));
  const std::vector<float> theirs = Must(model::StateIn(model, Must(want.weights)));
  double error = 0;
  double update = 0;
  for (int64_t i = 0; i < model.segments().parameters; ++i) {
    error += std::pow(ours[i] - theirs[i], 2);
    update += std::pow(theirs[i] - start[i], 2);
  }
  return std::sqrt(error / update);
}

// Computes as another back end does. A test overrides what it says of its memory.
class ForwardingBackend : public ops::HostBackend {
 public:
  explicit ForwardingBackend(std::unique_ptr<ops::Backend> inner) : inner_(std::move(inner)) {}

  std::string fingerprint() const override { return inner_->fingerprint(); }
  int parallel_branches() const override { return inner_->parallel_branches(); }
  absl::StatusOr<std::unique_ptr<ops::Kernel>> Compile(const ops::Op& op,
                                                       const ops::Signature& signature) override {
    return inner_->Compile(op, signature);
  }
  absl::StatusOr<std::unique_ptr<ops::Recording>> Record(ops::Program program) override {
    return inner_->Record(std::move(program));
  }

 private:
  const std::unique_ptr<ops::Backend> inner_;
};

// Passes all calls on, but is lost after a number of them, as if its worker had been cut off.
class FailingExchange : public sync::Exchange {
 public:
  FailingExchange(std::unique_ptr<sync::Exchange> inner, int64_t calls)
      : inner_(std::move(inner)), calls_(calls) {}

  absl::StatusOr<sync::ResumePoint> Join(const sync::Replica& replica, int64_t steps) override {
    return Lost() ? Loss() : inner_->Join(replica, steps);
  }
  std::optional<ops::Address> PlaceOfSum(int number) override { return inner_->PlaceOfSum(number); }
  absl::Status Begin(const sync::Contribution& contribution) override {
    return Lost() ? Loss() : inner_->Begin(contribution);
  }
  absl::Status Offer(Range floats) override { return Lost() ? Loss() : inner_->Offer(floats); }
  absl::Status AddToChain(std::span<const sync::GradientPart> parts, Range shards) override {
    return Lost() ? Loss() : inner_->AddToChain(parts, shards);
  }
  absl::Status Finish() override { return Lost() ? Loss() : inner_->Finish(); }
  absl::StatusOr<std::vector<double>> Gather(std::span<const double> values,
                                             int64_t total) override {
    return Lost() ? Loss() : inner_->Gather(values, total);
  }
  absl::Status FetchMoments(int64_t steps) override { return inner_->FetchMoments(steps); }
  absl::StatusOr<double> GradientNorm() override { return inner_->GradientNorm(); }
  absl::StatusOr<std::vector<v1::TracePart>> TakeServerTraces() override {
    return inner_->TakeServerTraces();
  }
  sync::Traffic TakeTraffic() override { return inner_->TakeTraffic(); }
  bool has_servers() const override { return inner_->has_servers(); }
  std::string transport() const override { return inner_->transport(); }
  sync::Dispatcher* dispatcher() override { return inner_->dispatcher(); }

 private:
  bool Lost() { return calls_-- == 0; }
  static absl::Status Loss() { return absl::AbortedError("cut off"); }

  std::unique_ptr<sync::Exchange> inner_;
  int64_t calls_;
};

// Workers of one job, each with a thread in every generation.
class TestCrew {
 public:
  using Connect = std::function<absl::StatusOr<std::unique_ptr<sync::Exchange>>(
      int rank, int workers, const std::stop_token& stop)>;

  explicit TestCrew(std::vector<std::string> settings) : settings_(std::move(settings)) {}

  int size() const { return static_cast<int>(members_.size()); }
  void Add(std::unique_ptr<ops::Backend> backend, const Origin& origin = {}) {
    Member& member = members_.emplace_back(std::move(backend));
    member.worker = std::make_unique<TestWorker>(*member.backend, settings_, origin);
  }
  void Remove(int rank) { members_.erase(std::next(members_.begin(), rank)); }

  // Worker `victim`, if there is one, is cut off after `calls`, which ends the generation.
  std::vector<TrainResult> Run(const Connect& connect, int victim = -1, int64_t calls = 0,
                               bool only_save = false) {
    const std::stop_source stop;
    std::vector<TrainResult> results(size());
    std::vector<std::unique_ptr<sync::Exchange>> exchanges(size());
    const auto work = [&](TestWorker& worker, int rank) {
      auto exchange = connect(rank, size(), stop.get_token());
      if (!exchange.ok()) {
        results[rank].weights = exchange.status();
      } else {
        exchanges[rank] =
            std::make_unique<FailingExchange>(*std::move(exchange), rank == victim ? calls : -1);
        results[rank] = worker.Run({{rank, size()},
                                    exchanges[rank].get(),
                                    stop.get_token(),
                                    only_save,
                                    {},
                                    {},
                                    {},
                                    100 + rank});
      }
      if (!results[rank].weights.ok()) std::stop_source(stop).request_stop();
    };
    std::vector<std::jthread> threads;
    for (Member& member : members_) {
      threads.emplace_back(work, std::ref(*member.worker), static_cast<int>(threads.size()));
    }
    threads.clear();
    return results;
  }

 private:
  struct Member {
    std::unique_ptr<ops::Backend> backend;
    std::unique_ptr<TestWorker> worker;
  };

  const std::vector<std::string> settings_;
  std::list<Member> members_;
};

}  // namespace lockstep::train
