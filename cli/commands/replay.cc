#include <algorithm>
#include <cmath>

#include "base/sha256.h"
#include "base/signals.h"
#include "cli/commands/commands.h"
#include "cli/output/describe_profile.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/rerun.h"
#include "data/image/contact_sheet.h"
#include "job/schema.h"
#include "ops/optim/norm.h"

namespace lockstep::cli {
namespace {

void AddOutputs(const train::Inspection& found, ReplayReport& report) {
  for (const auto& [layer, name, backward, shape, values] : found.outputs) {
    report.outputs.push_back({layer, name, backward, shape, values.mean(), values.deviation(),
                              values.lowest, values.highest,
                              static_cast<double>(values.zeros) / static_cast<double>(values.count),
                              values.not_finite});
  }
  report.samples = found.sample_names;
  if (found.fault) {
    report.first_not_finite = absl::StrCat(train::Describe(found.outputs[found.fault->output]),
                                           ", in shard ", found.fault->shard);
  }
}

void AddTensors(const model::Program& model, std::vector<float> before,
                const std::vector<float>& after, ReplayReport& report) {
  std::ranges::transform(after, before, before.begin(), std::minus());
  for (const model::StateTensor& tensor : model.tensors()) {
    if (tensor.in_base) continue;
    const auto norm = [&](std::span<const float> row) {
      return std::sqrt(ops::SquaredNorm(row.subspan(tensor.offset, ops::Elements(tensor.shape))));
    };
    report.tensors.push_back({tensor.name, norm(after), norm(before)});
  }
}

absl::StatusOr<ReplayReport> LookInto(const train::Setup& setup, train::TrainLoop& training,
                                      int64_t step, const Path& picture) {
  ReplayReport report = {.step = step, .from_step = training.steps(), .picture = picture};
  for (ProgressDisplay display; training.steps() < step - 1;) {
    if (StopRequested()) return absl::CancelledError("stopped");
    display.Status("replaying",
                   static_cast<double>(training.steps() - report.from_step) /
                       static_cast<double>(step - report.from_step),
                   "");
    RETURN_IF_ERROR(training.StepAlone().status());
  }
  ASSIGN_OR_RETURN(const train::Inspection found, training.InspectNextStep());
  AddOutputs(found, report);
  if (found.images.empty()) {
    report.picture.clear();
  } else {
    const ops::Shape& shape = setup.program.schema()[job::kImagesField].shape;
    ASSIGN_OR_RETURN(const std::string png,
                     data::ContactSheet(found.images, {shape[0], shape[1], shape[2]}));
    RETURN_IF_ERROR(At("--out", WriteFileAtomically(picture, png)));
  }

  ASSIGN_OR_RETURN(train::Checkpoint before, training.Snapshot());
  ASSIGN_OR_RETURN(const train::StepMetrics metrics, training.StepAlone());
  ASSIGN_OR_RETURN(const train::Checkpoint after, training.Snapshot());
  report.loss = metrics.loss();
  AddTensors(setup.program, std::move(before.weights.state), after.weights.state, report);
  if (const absl::StatusOr<std::string> weights = training.ExportWeights(); weights.ok()) {
    report.weights_sha256 = Sha256().Add(*weights).Finish();
  }
  return report;
}

}  // namespace

Result Replay(const ReplayOptions& options) {
  const Path folder = options.job.file;
  ASSIGN_OR_RETURN(const auto rerun,
                   Rerun::Before(options.step, {folder, options.job.settings, options.threads}));
  const job::BatchSchedule& schedule = rerun->setup().batch_schedule;
  if (options.step <= schedule.first_step() || options.step > schedule.steps()) {
    return BadInput("--step: the job's steps are from ", WithCommas(schedule.first_step() + 1),
                    " to ", WithCommas(schedule.steps()));
  }
  if (!rerun->inexact_because().empty())
    PrintError("warning: the step may not be as it was, since " + rerun->inexact_because());
  const Path picture = options.out.empty() ? folder / absl::StrCat("step-", options.step, ".png")
                                           : Path(options.out);
  ASSIGN_OR_RETURN(ReplayReport report,
                   LookInto(rerun->setup(), rerun->training(), options.step, picture));
  report.exact = rerun->inexact_because().empty();
  Print(options.json ? ReplayJson(report) : DescribeReplay(report));
  return Exit::kDone;
}

}  // namespace lockstep::cli
