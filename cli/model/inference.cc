#include "cli/model/inference.h"

#include "base/signals.h"
#include "cli/output/terminal.h"
#include "train/checkpoint/job_weights.h"
#include "worker/device.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<train::JobWeights> BaseOf(const TrainedModel& trained, const model::Program& model) {
  return trained.files().job.Locate(train::JobWeights::Open(
      trained.spec(), model,
      model.has_base() ? trained.files().base.value_or(trained.files().weights) : FileBytes()));
}

absl::Status LoadInto(const TrainedModel& trained, const model::Program& model,
                      const train::JobWeights& base, train::ModelState& state) {
  ASSIGN_OR_RETURN(const auto own, trained.files().job.Locate(train::JobWeights::Open(
                                       trained.spec(), model, trained.files().weights)));
  RETURN_IF_ERROR(trained.files().job.Locate(own.LoadInto(state).status()));
  if (!own.note().empty()) PrintError("warning: " + own.note());
  return trained.files().job.Locate(base.LoadBaseInto(state));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const TrainedModel& trained) {
  std::string note;
  return trained.files().job.Locate(
      worker::OpenDevice(trained.spec().device(), trained.threads(), note));
}

absl::StatusOr<std::unique_ptr<train::ModelState>> LoadState(const TrainedModel& trained,
                                                             const model::Program& model,
                                                             ops::Backend& backend) {
  ASSIGN_OR_RETURN(const train::JobWeights base, BaseOf(trained, model));
  ASSIGN_OR_RETURN(auto state, train::ModelState::Create(model, backend, base.base_types()));
  RETURN_IF_ERROR(LoadInto(trained, model, base, *state));
  return state;
}

absl::StatusOr<InferenceResult> RunInference(const TrainedModel& trained, const train::Setup& setup,
                                             const train::Evaluator::Listener& listener) {
  ASSIGN_OR_RETURN(const auto backend, OpenDevice(trained));
  ASSIGN_OR_RETURN(const train::JobWeights base, BaseOf(trained, setup.program));
  ASSIGN_OR_RETURN(auto lanes, train::Lanes::Create(setup, *backend,
                                                    {base.base_types(), model::Mode::kEvaluate}));
  RETURN_IF_ERROR(LoadInto(trained, setup.program, base, lanes.model_state()));

  ProgressDisplay display;
  const auto total = static_cast<double>(setup.eval_collator->size());
  const auto hear = [&](int64_t index, float loss, std::span<const float> logits) {
    if (StopRequested()) return absl::CancelledError("stopped");
    if (index % 256 == 255) display.Status("scoring", static_cast<double>(index) / total, "");
    return setup.eval_collator->HasSkipped(index) ? absl::OkStatus()
                                                  : listener(index, loss, logits);
  };
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   train::Evaluator(setup, lanes, hear).Run({}, nullptr, {}));
  return InferenceResult{evaluation, backend->fingerprint()};
}

}  // namespace lockstep::cli
