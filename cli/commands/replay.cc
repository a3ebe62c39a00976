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

// Takes the step, with the state before it on a disk.
absl::Status AddUpdate(const model::Program& model, train::TrainLoop& training,
                       ReplayReport& report) {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  ASSIGN_OR_RETURN(const PendingFile file, PendingFile::In(folder.path()));
  const auto stream = [&](const model::StateTensor& tensor, const ByteSink& sink) {
    return tensor.in_base
               ? absl::OkStatus()
               : SourceOf(tensor, model::NonFinite::kAllow, training.state().state_reader())
                     .write(sink);
  };
  for (const model::StateTensor& tensor : model.tensors())
    RETURN_IF_ERROR(stream(tensor, std::bind_front(&PendingFile::Append, &file)));
  ASSIGN_OR_RETURN(const train::StepMetrics metrics, training.StepAlone());
  report.loss = metrics.loss();

  ASSIGN_OR_RETURN(const FileBytes saved, FileBytes::Map(file.path()));
  model::StoredTensor before = {"F32", {}, saved};
  for (const model::StateTensor& tensor : model.tensors()) {
    double squares = 0;
    double update_squares = 0;
    RETURN_IF_ERROR(stream(tensor, [&](std::string_view bytes) -> absl::Status {
      const std::span after(reinterpret_cast<const float*>(bytes.data()), bytes.size() / 4);
      std::vector<float> update(after.size());
      RETURN_IF_ERROR(model::ReadFloats(before, 0, update));
      before.bytes.remove_prefix(bytes.size());
      std::ranges::transform(after, update, update.begin(), std::minus());
      squares += ops::SquaredNorm(after);
      update_squares += ops::SquaredNorm(update);
      return absl::OkStatus();
    }));
    if (!tensor.in_base)
      report.tensors.push_back({tensor.name, std::sqrt(squares), std::sqrt(update_squares)});
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplayReport> ReplayStep(const train::Setup& setup, train::TrainLoop& training,
                                        int64_t step, const Path& image) {
  ReplayReport report = {.step = step, .from_step = training.steps(), .image = image};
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
    report.image.clear();
  } else {
    const ops::Shape& shape = setup.program.schema()[job::kImagesField].shape;
    ASSIGN_OR_RETURN(const std::string png,
                     data::ContactSheet(found.images, {shape[0], shape[1], shape[2]}));
    RETURN_IF_ERROR(At("--out", WriteFileAtomically(image, png)));
  }

  RETURN_IF_ERROR(AddUpdate(setup.program, training, report));
  Sha256 hash;
  if (training.state().WriteWeights(hash.Sink()).ok()) report.weights_sha256 = hash.Finish();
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
  const Path image = options.out.empty() ? folder / absl::StrCat("step-", options.step, ".png")
                                         : Path(options.out);
  ASSIGN_OR_RETURN(ReplayReport report,
                   ReplayStep(rerun->setup(), rerun->training(), options.step, image));
  report.exact = rerun->inexact_because().empty();
  Print(options.json ? ReplayJson(report) : DescribeReplay(report));
  return Exit::kDone;
}

}  // namespace lockstep::cli
