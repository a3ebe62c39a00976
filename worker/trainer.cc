#include "worker/trainer.h"

#include <algorithm>
#include <utility>

#include <absl/debugging/failure_signal_handler.h>
#include <absl/debugging/symbolize.h>

#include "base/signals.h"
#include "data/fetch/download.h"
#include "data/formats/upload_archive.h"
#include "job/recipe.h"
#include "job/retention.h"
#include "job/sharing.h"
#include "model/onnx/import.h"
#include "model/tasks/tasks.h"
#include "ops/cpu/runtime/instruction_set.h"
#include "sync/allreduce.h"
#include "sync/network.h"
#include "sync/parameter_client.h"
#include "train/describe_data.h"
#include "train/diagnose/post_mortem.h"
#include "train/execute/needs.h"
#include "worker/build_id.h"
#include "worker/device.h"
#include "worker/feed_client.h"
#include "worker/frames.h"
#include "worker/reporter.h"
#include "worker/task_feed.h"
#include "worker/uploads.h"

namespace lockstep::worker {
namespace {

// Each UCC group leaves a little behind, so after this many a fresh process takes over.
constexpr int kMaxGroups = 16;

absl::StatusOr<train::Setup> Prepare(const v1::TrainerOrders& orders, FileBytes& origin,
                                     Reporter& reporter) {
  const v1::JobSpec& spec = orders.task().spec();
  const auto download = [&](const data::CatalogEntry& entry) {
    reporter.Note(absl::StrCat("downloading ", entry.name));
    return data::Download(entry, [](std::string_view, int64_t, int64_t) { return true; });
  };
  std::vector<Path> roots(orders.data_roots().begin(), orders.data_roots().end());
  const std::string& upload = orders.task().data_sha256();
  if (!upload.empty()) roots = {UploadFolder(upload)};
  v1::JobSpec here = spec;
  if (!upload.empty()) *here.mutable_data() = data::InUpload(spec.data(), roots[0]);
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(here, {roots, download}));
  // A client may have sent the file as it is.
  if (spec.model().has_onnx() && model::onnx::IsOnnx(origin)) {
    ASSIGN_OR_RETURN(model::onnx::Converted converted,
                     At("model.onnx", model::onnx::Convert(origin, std::nullopt)));
    RETURN_IF_ERROR(
        At("model.onnx", converted.CheckTrainable(spec.model().allow_folded_batch_norm())));
    for (const std::string& warning : converted.warnings) reporter.Note(warning);
    const Path file = Path(orders.folder()) / "converted.safetensors";
    RETURN_IF_ERROR(WriteFileAtomically(file, converted.weights));
    ASSIGN_OR_RETURN(origin, FileBytes::Map(file));
  }
  ASSIGN_OR_RETURN(auto imported, model::ImportedModel(spec, origin));
  return train::Setup::Create(spec, std::move(splits), std::move(imported));
}

// From a trainer that has retired, and whose place in the job this one has.
bool TakesOver(const v1::TrainerOrders& orders) { return orders.task().generation() != 0; }

// Such workers cannot drop a step, since each has updated another part of it. So they keep one
// exchange, and leave a generation only together. If one is lost, the coordinator ends them all.
bool SharesOptimizer(const v1::Task& task) {
  return job::SlicesOptimizer(task.spec()) && task.workers() > 1;
}

class Trainer {
 public:
  Trainer(const v1::TrainerOrders& orders, sync::Network& network, Reporter& reporter)
      : orders_(orders), folder_(orders.folder()), network_(network), reporter_(reporter) {}

  absl::Status GetReady() {
    std::string note;
    ASSIGN_OR_RETURN(backend_, OpenDevice(orders_.task().spec().device(), orders_.threads(),
                                          orders_.slot(), note));
    if (!note.empty()) reporter_.Note(note);
    FileBytes file;
    ASSIGN_OR_RETURN(train::Origin::Kind kind, ReadOrigin(file));
    ASSIGN_OR_RETURN(FileBytes base, ReadBase());
    if (kind == train::Origin::Kind::kSeed && !base.empty()) {
      kind = train::Origin::Kind::kWeights;
      std::swap(file, base);
    }
    ASSIGN_OR_RETURN(train::Setup setup, Prepare(orders_, file, reporter_));
    setup_ = std::make_unique<train::Setup>(std::move(setup));
    if (setup_->spec.data().feed())
      setup_->train_collator->SetFeed(NewFeedClient(orders_.coordinator(), orders_.task().job()));
    if (!TakesOver(orders_)) {
      RETURN_IF_ERROR(CheckRoom());
      for (const std::string& line : train::DescribeData(*setup_)) reporter_.Note(line);
    }
    ASSIGN_OR_RETURN(training_,
                     train::TrainLoop::Create(*setup_, *backend_, reporter_, {kind, file, base},
                                              BuildId(), OfferedBytes()));
    if (TakesOver(orders_)) return CheckSameTraitsAs(file);
    Introduce();
    return absl::OkStatus();
  }

  // Until the worker goes, or this process should.
  absl::Status Serve(TaskFeed& feed) {
    for (auto turn = feed.After(0); turn; turn = feed.After(turn->task.generation())) {
      const v1::Task& task = turn->task;
      if (!SharesOptimizer(task)) exchange_.reset();
      reporter_.Enter(task);
      // The coordinator has been told, and is about to end this task.
      if (training_->disagreement()) continue;
      if (task.workers() > 1 && task.server_addresses().empty() &&
          network_.ucc_groups() == kMaxGroups) {
        return Retire();
      }
      const bool was_finite = training_->diverged_at() == 0;
      absl::Status status = was_finite ? Run(task, turn->stop) : training_->divergence();
      if (const auto& found = training_->disagreement()) {
        reporter_.SendDisagreement(*found);
        continue;
      }
      if (training_->diverged_at() > 0) {
        // Rank 0's search would end with the first report of a failure. It is sure to be searching
        // only if it has taken the same steps.
        const std::chrono::seconds grace(was_finite && !job::IsAsynchronous(task.spec()) ? 600
                                                                                         : 10);
        if (task.rank() != 0 && feed.IsSupersededWithin(task.generation(), grace)) continue;
        status = train::PostMortem(status, *setup_, *training_, reporter_, turn->stop);
      }
      // What earlier groups left behind may be the cause, so another process should try.
      if (absl::IsUnavailable(status) && network_.ucc_groups() > 1) return status;
      if (!status.ok() && status == training_->state().CheckCanGoOn()) return StepDown(status);
      if (status.ok()) {
        if (task.rank() != 0) continue;
        reporter_.SendOutcome(task.only_save() ? v1::OUTCOME_SAVED : v1::OUTCOME_SUCCEEDED);
      } else if (!absl::IsAborted(status)) {
        reporter_.SendOutcome(v1::OUTCOME_FAILED, status);
      } else if (!feed.IsSupersededWithin(task.generation(), std::chrono::seconds(2))) {
        // Usually the coordinator knows of the loss first, and knows its cause better.
        reporter_.SendOutcome(v1::OUTCOME_STALLED, status);
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<train::Origin::Kind> ReadOrigin(FileBytes& bytes) const {
    using enum train::Origin::Kind;
    for (const auto& [name, kind] :
         {std::pair<Path, train::Origin::Kind>{kOwnCheckpointFile, kOwnCheckpoint},
          {kSubmittedCheckpointFile, kSubmittedCheckpoint},
          {kStartWeightsFile, kWeights}}) {
      if (!Exists(folder_ / name)) continue;
      ASSIGN_OR_RETURN(bytes, FileBytes::Map(folder_ / name));
      return kind;
    }
    return kSeed;
  }

  // Under LoRA the starting weights lie in the machine's cache.
  absl::StatusOr<FileBytes> ReadBase() const {
    const std::string& sha256 = orders_.task().start_weights_sha256();
    if (!orders_.task().spec().model().has_lora() || sha256.empty()) return FileBytes();
    ASSIGN_OR_RETURN(FileBytes bytes, FileBytes::Map(BaseFile(sha256)));
    if (train::StartDigest(bytes) == sha256) return bytes;
    return absl::DataLossError(BaseFile(sha256).parent_path().string() + ": is damaged; delete it");
  }

  std::optional<int64_t> OfferedBytes() const {
    const int64_t bytes = orders_.slot().memory_bytes();
    return bytes > 0 && backend_->reads_host_memory() ? std::optional(bytes) : std::nullopt;
  }

  // Any worker may be the one to write the weights.
  absl::Status CheckRoom() const {
    const int64_t needed = train::FileSizesOf(setup_->spec, setup_->program).weights;
    if (needed <= FreeBytes(folder_)) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "the weights need ", FormatBytes(needed), ", but ", folder_.parent_path().string(), " has ",
        FormatBytes(FreeBytes(folder_)), " free; set the worker's TMPDIR to a larger disk"));
  }

  // The coordinator judges only candidates.
  absl::Status CheckSameTraitsAs(std::string_view checkpoint) const {
    ASSIGN_OR_RETURN(const v1::Manifest manifest, train::PeekManifest(checkpoint));
    for (const auto& [name, was] : manifest.traits()) {
      if (training_->state().traits().at(name) == was) continue;
      return absl::FailedPreconditionError(absl::StrCat("its ", name, " is no longer ", was));
    }
    return absl::OkStatus();
  }

  void Introduce() {
    const job::BatchSchedule& table = setup_->batch_schedule;
    reporter_.Note(absl::StrCat(Count(setup_->program.parameter_count(), "weight"), ", ",
                                Count(setup_->train_collator->size(), "sample"), ", ",
                                Count(table.steps() - table.first_step(), "step"), " on ",
                                backend_->fingerprint()));
    if (training_->state().lanes().recomputed_share() > 0)
      reporter_.Note("to fit its memory, this worker computes some activations twice");
    const v1::JobSpec& spec = setup_->spec;
    if (spec.precision() == "bf16" && spec.device() != "cpu:amx" && backend_->reads_host_memory() &&
        ops::cpu::HasAmx()) {
      reporter_.Note("`device: cpu:amx` would use this processor's matrix units, with other bits");
    }
    v1::TaskReport report;
    report.mutable_traits()->insert(training_->state().traits().begin(),
                                    training_->state().traits().end());
    *report.mutable_provenance() = training_->state().provenance();
    reporter_.Send(std::move(report));
  }

  absl::Status Connect(const v1::Task& task, const std::stop_token& stop) {
    // Longer than the coordinator takes to notice a death.
    const Duration timeout = FromSeconds(std::max(20., 2 * task.heartbeat_timeout_seconds()));
    if (!task.server_addresses().empty()) {
      exchange_ = sync::NewParameterClient(task, timeout, stop);
    } else if (task.workers() > 1) {
      const sync::RendezvousInfo me = {
          task.rendezvous_address(),
          absl::StrCat(task.job(), "/",
                       SharesOptimizer(task) ? task.placement() : task.generation()),
          task.rank(),
          task.workers(),
          timeout,
          stop};
      ASSIGN_OR_RETURN(auto group, network_.Join(me));
      if (group->encrypted() && !std::exchange(said_encrypted_, true))
        reporter_.Note("gradients cross the network over TLS");
      exchange_ = sync::NewAllreduce(
          std::move(group),
          task.spec().reproducible() ? sync::SumOrder::kFixed : sync::SumOrder::kAny, stop);
    }
    return absl::OkStatus();
  }

  // On an exchange that outlasts generations, a worker may have heard of a later one than another.
  absl::Status AgreeOnGeneration(const v1::Task& task) {
    const auto own = static_cast<double>(task.generation());
    while (true) {
      ASSIGN_OR_RETURN(const std::vector<double> all, exchange_->Gather({{own}}, task.workers()));
      if (std::ranges::max(all) > own) return absl::AbortedError("the generation is over");
      if (std::ranges::min(all) == own) return absl::OkStatus();
    }
  }

  absl::Status Run(const v1::Task& task, const std::stop_token& superseded) {
    const bool shares = SharesOptimizer(task);
    const std::stop_token stop = shares ? std::stop_token() : superseded;
    RETURN_IF_ERROR(exchange_ ? absl::OkStatus() : Connect(task, stop));
    RETURN_IF_ERROR(shares ? AgreeOnGeneration(task) : absl::OkStatus());
    const v1::Checkpoint* best = job::Best(task.checkpoints());
    RETURN_IF_ERROR(
        training_->Run({.rank_info = {task.rank(), task.workers()},
                        .exchange = exchange_.get(),
                        .stop = stop,
                        .only_save = task.only_save(),
                        .best = best != nullptr ? *best : v1::Checkpoint(),
                        .trace = task.has_trace() ? std::optional(task.trace()) : std::nullopt,
                        .node_names = {task.node_names().begin(), task.node_names().end()},
                        .ticket = task.ticket(),
                        .drain = shares ? superseded : std::stop_token()}));
    if (task.only_save() || task.rank() != 0) return absl::OkStatus();
    return StreamFileAtomically(
        folder_ / kFinalWeightsFile,
        std::bind_front(&train::TrainState::WriteWeights, &training_->state()));
  }

  // The job goes on without this worker's state, if need be from a checkpoint.
  absl::Status StepDown(const absl::Status& cause) {
    reporter_.SendOutcome(v1::OUTCOME_INTERRUPTED, cause);
    return absl::OkStatus();
  }

  absl::Status Retire() {
    if (const absl::Status known = training_->state().CheckCanGoOn(); !known.ok()) {
      return StepDown(known);
    }
    RETURN_IF_ERROR(training_->state().WriteCheckpoint(folder_ / kOwnCheckpointFile));
    reporter_.SendOutcome(v1::OUTCOME_RETIRED);
    return absl::OkStatus();
  }

  const v1::TrainerOrders& orders_;
  const Path folder_;
  sync::Network& network_;
  Reporter& reporter_;
  std::unique_ptr<ops::Backend> backend_;
  std::unique_ptr<train::Setup> setup_;
  std::unique_ptr<train::TrainLoop> training_;
  // It lasts until the next generation, since peers may still need it.
  std::unique_ptr<sync::Exchange> exchange_;
  bool said_encrypted_ = false;
};

}  // namespace

absl::Status RunTrainer() {
  ASSIGN_OR_RETURN(const Descriptor channel, TakeOverChannel());
  // So that a crash prints a stack trace.
  absl::InitializeSymbolizer("/proc/self/exe");
  absl::InstallFailureSignalHandler({});
  IgnoreStopSignals();
  v1::TrainerOrders orders;
  std::string received;
  if (!ReadFrame(channel, received, orders)) {
    return BadInput("this is started by a worker, not by hand");
  }
  sync::Network network(orders.network(), orders.task().requires_tls());
  TaskFeed feed(channel, std::move(received), orders.task());
  Reporter reporter(channel, orders.folder());
  v1::Task getting_ready;
  // A process that takes over from another has nothing to announce.
  getting_ready.set_rank(TakesOver(orders) ? 1 : orders.task().rank());
  reporter.Enter(getting_ready);

  Trainer trainer(orders, network, reporter);
  const absl::Status ready = trainer.GetReady();
  // A member's failure would be the whole job's, so it becomes a candidate again.
  if (!ready.ok()) {
    reporter.SendOutcome(TakesOver(orders) ? v1::OUTCOME_INTERRUPTED : v1::OUTCOME_FAILED, ready);
  }
  return ready.ok() ? trainer.Serve(feed) : absl::OkStatus();
}

}  // namespace lockstep::worker
