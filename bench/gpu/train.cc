#include <algorithm>
#include <functional>
#include <stop_token>

#include "bench/gpu/driver.h"
#include "data/text/token_set.h"
#include "data/text/tokenise.h"
#include "job/complete.h"
#include "job/job_file.h"
#include "job/recipe.h"
#include "job/shard_size.h"
#include "model/zoo/text/config.h"
#include "ops/cuda/loader.h"
#include "train/loop.h"

namespace lockstep::bench {
namespace {

// As a submission does, for a model.config with its tokenizer beside it.
absl::Status PrepareText(job::JobFile& file) {
  v1::JobSpec& spec = file.mutable_spec();
  const Path config_file = spec.model().config();
  ASSIGN_OR_RETURN(const std::string json, ReadFile(config_file, model::zoo::kMaxConfigBytes));
  ASSIGN_OR_RETURN(const model::zoo::Config config, model::zoo::ReadConfig(json));
  *spec.mutable_model()->mutable_transformer() = config.transformer;
  RETURN_IF_ERROR(job::Complete(spec));
  ASSIGN_OR_RETURN(const std::string tokens,
                   data::Tokenise(spec, {.tokenizer = config_file.parent_path(),
                                         .train = {spec.data().path()}}));
  spec.mutable_data()->set_tokens(tokens);
  if (file.Gives("shard_size")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const data::Splits splits, data::OpenTokens(spec.data()));
  spec.set_shard_size(
      job::TextShardSize(spec, splits.train_tokens->mean_length(), splits.train_tokens->longest()));
  return absl::OkStatus();
}

absl::StatusOr<train::Setup> SetupOf(const Path& path) {
  ASSIGN_OR_RETURN(job::JobFile file, job::JobFile::Load(path, {}));
  if (job::IsOnText(file.spec())) {
    RETURN_IF_ERROR(PrepareText(file));
  }
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(file.spec(), {}));
  ASSIGN_OR_RETURN(train::Setup setup, train::Setup::Create(file.spec(), std::move(splits)));
  PrintResult({{"batch_size", setup.spec.batch_size()},
               {"shard_size", setup.spec.shard_size()},
               {"shards", job::ShardsInBatch(setup.spec)}});
  return setup;
}

// A training loop on the first GPU. Its job should neither end nor evaluate, and is stopped
// instead.
class Session : public train::SilentObserver {
 public:
  using Condition = std::function<bool(const v1::Progress&)>;

  absl::Status Start(const Path& file, const ops::cuda::Options& options) {
    ASSIGN_OR_RETURN(backend_, ops::cuda::LoadBackend(options));
    ASSIGN_OR_RETURN(setup_, SetupOf(file));
    ASSIGN_OR_RETURN(loop_, train::TrainLoop::Create(*setup_, *backend_, *this));
    return absl::OkStatus();
  }

  absl::Status RunUntil(Condition done, const std::optional<v1::TraceOrder>& trace = {}) {
    done_ = std::move(done);
    stop_ = {};
    const absl::Status status = loop_->Run({.stop = stop_.get_token(), .trace = trace});
    if (status.ok()) return absl::OutOfRangeError("the job ended too soon");
    return absl::IsAborted(status) && stop_.stop_requested() ? absl::OkStatus() : status;
  }

  const train::TrainLoop& loop() const { return *loop_; }
  const v1::Profile& profile() const { return profile_; }

 private:
  void OnProgress(const v1::Progress& progress) override {
    if (!stop_.stop_requested() && done_ && done_(progress)) stop_.request_stop();
  }
  void OnTrace(const v1::Profile& profile, const std::string& /*json*/) override {
    profile_ = profile;
    stop_.request_stop();
  }

  std::optional<train::Setup> setup_;
  std::unique_ptr<ops::Backend> backend_;
  std::unique_ptr<train::TrainLoop> loop_;
  Condition done_;
  std::stop_source stop_;
  v1::Profile profile_;
};

// Progress is reported once the GPU has finished its steps.
struct Lap {
  int64_t steps;
  Instant time;
  // Since the start.
  double data_wait;
};

}  // namespace

absl::Status CheckJob(const Path& file) { return SetupOf(file).status(); }

absl::Status HashSteps(const Path& file, int branches) {
  constexpr int64_t kSteps = 3;
  Session session;
  RETURN_IF_ERROR(session.Start(file, {.parallel_branches = branches}));
  std::string device;
  RETURN_IF_ERROR(session.RunUntil([&](const v1::Progress& progress) {
    device = progress.device();
    return progress.steps() >= kSteps;
  }));
  // It may have taken a few more.
  v1::Manifest manifest;
  RETURN_IF_ERROR(session.loop().state().hash_chain().Save(session.loop().steps(), manifest));
  std::vector<std::string> links;
  for (const v1::StateHash& hash : manifest.state_hashes()) {
    if (hash.steps() <= kSteps) links.push_back(hash.link());
  }
  if (std::ssize(links) <= kSteps) return absl::InternalError("the job's states are not hashed");
  PrintResult({{"branches", branches}, {"device", device}, {"hashes", links}});
  return absl::OkStatus();
}

absl::Status TimeSteps(const Path& file, double seconds) {
  const Instant start = Now();
  Session session;
  RETURN_IF_ERROR(session.Start(file, {}));
  std::vector<Lap> laps;
  v1::Progress latest;
  RETURN_IF_ERROR(session.RunUntil([&](const v1::Progress& progress) {
    const int64_t steps = progress.steps() - latest.steps();
    if (steps == 0) return false;
    latest = progress;
    const double waited = progress.data_wait_seconds() * static_cast<double>(steps);
    laps.push_back({progress.steps(), Now(), waited + (laps.empty() ? 0 : laps.back().data_wait)});
    return laps.size() > 2 && Seconds(laps.back().time - laps[0].time) >= seconds;
  }));
  // A job hashes its state more often in its first 100 steps than later.
  const Lap& last = laps.back();
  const Lap& first = *std::find_if(laps.begin(), laps.end() - 2, [&](const Lap& lap) {
    return lap.time - laps[0].time >= last.time - lap.time;
  });
  const auto steps = static_cast<double>(last.steps - first.steps);
  PrintResult({{"step_seconds", Seconds(last.time - first.time) / steps},
               {"data_wait_seconds", (last.data_wait - first.data_wait) / steps},
               {"first_step", first.steps + 1},
               {"last_step", last.steps},
               {"start_seconds", Seconds(laps[0].time - start)},
               {"loss", latest.train_loss()},
               {"device", latest.device()}});

  v1::TraceOrder order;
  order.set_steps(1);
  RETURN_IF_ERROR(session.RunUntil(nullptr, order));
  nlohmann::json operators = nlohmann::json::array();
  for (const v1::OperatorTime& time : session.profile().operators()) {
    operators.push_back({{"name", time.name()},
                         {"layer", time.layer()},
                         {"phase", time.phase()},
                         {"launches", time.launches()},
                         {"seconds", time.seconds()},
                         {"flops", time.flops()}});
  }
  PrintResult({{"operators", operators}});
  return absl::OkStatus();
}

}  // namespace lockstep::bench
