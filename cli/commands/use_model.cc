#include <algorithm>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/commands/trained_model.h"
#include "cli/output/describe.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/names.h"
#include "job/job_file.h"
#include "model/onnx/export.h"
#include "train/metrics/skips.h"

namespace lockstep::cli {
namespace {

Prediction PredictionFor(const train::Setup& setup, int64_t index, const Guess& guess) {
  return {setup.splits.eval->NameOf(index), setup.ClassName(guess.index), guess.probability};
}

void Enter(const train::Setup& setup, int64_t index, double loss, const Guess& guess,
           ClassReport& report) {
  constexpr size_t kMistakesKept = 10;
  const int64_t label = setup.splits.eval->Label(index);
  ++report.classes[label].samples;
  ++report.confusion[{label, guess.index}];
  if (guess.index == label) {
    ++report.classes[label].correct;
    return;
  }
  const auto place =
      std::ranges::upper_bound(report.mistakes, loss, std::greater(), &Mistake::loss);
  report.mistakes.insert(place, {PredictionFor(setup, index, guess), setup.ClassName(label), loss});
  if (report.mistakes.size() > kMistakesKept) report.mistakes.pop_back();
}

absl::Status CheckClassifier(const TrainedModel& model, std::string_view what) {
  if (!model.has_own_loss()) return absl::OkStatus();
  return BadInput(
      what,
      ": is for classifiers, and this model has its own loss; load its weights into the module");
}

std::string PredictionsCsv(const std::vector<Prediction>& predictions) {
  std::string text = "file,class,probability";
  for (const auto& [file, name, probability] : predictions) {
    absl::StrAppendFormat(&text, "\n%s,%s,%.6f", CsvCell(file), CsvCell(name), probability);
  }
  return text;
}

}  // namespace

Result Evaluate(const ModelOptions& options, const Path& logits_file) {
  if (Exists(logits_file)) return BadInput("--logits: ", logits_file.string(), " is there already");
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Load(options));
  RETURN_IF_ERROR(logits_file.empty() ? absl::OkStatus() : CheckClassifier(model, "--logits"));
  ASSIGN_OR_RETURN(const train::Setup setup, model.ForEvaluation());
  ClassReport report;
  for (int64_t i = 0; i < setup.classes(); ++i) report.classes.push_back({setup.ClassName(i)});
  std::vector<float> all_logits;
  std::vector<int64_t> labels;
  const Instant start = Now();
  ASSIGN_OR_RETURN(const auto outcome,
                   model.Run(setup, [&](int64_t index, float loss, auto logits) {
                     Enter(setup, index, loss, Guess::From(logits), report);
                     if (logits_file.empty()) return absl::OkStatus();
                     all_logits.insert(all_logits.end(), logits.begin(), logits.end());
                     labels.push_back(setup.splits.eval->Label(index));
                     return absl::OkStatus();
                   }));
  if (!logits_file.empty()) {
    const std::string bytes = model::SerializeSafetensors(
        {{"logits", {"F32", {std::ssize(labels), setup.classes()}, model::ViewOf(all_logits)}},
         {"labels", {"I64", {std::ssize(labels)}, model::ViewOf(labels)}}});
    RETURN_IF_ERROR(At("--logits", WriteFileAtomically(logits_file, bytes)));
  }
  const std::vector<int64_t> skipped = train::SkippedImages(setup);
  if (!skipped.empty()) PrintError(train::DescribeSkippedImages(setup, skipped));

  v1::Job job;
  *job.mutable_spec() = model.spec();
  job.set_state(v1::JOB_STATE_SUCCEEDED);
  job.set_weights_sha256(model.weights_sha256());
  job.set_workers(1);
  v1::Progress& progress = *job.mutable_progress();
  *progress.mutable_eval() = outcome.evaluation;
  progress.set_device(outcome.device);
  progress.set_skipped_images(std::ssize(skipped));
  progress.set_samples_per_second(static_cast<double>(outcome.evaluation.samples()) /
                                  Seconds(Now() - start));
  Print(options.json ? EvaluationJson(job, report)
                     : DescribeEvaluation(outcome.evaluation, report));
  return Exit::kDone;
}

Result Predict(const ModelOptions& options, const std::vector<std::string>& paths, bool csv) {
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Load(options));
  RETURN_IF_ERROR(CheckClassifier(model, "predict"));
  ASSIGN_OR_RETURN(const train::Setup setup, model.ForPictures({paths.begin(), paths.end()}));
  std::vector<Prediction> predictions;
  const auto outcome = model.Run(setup, [&](int64_t index, float, auto logits) {
    predictions.push_back(PredictionFor(setup, index, Guess::From(logits)));
    return absl::OkStatus();
  });
  if (!outcome.ok()) {
    // The job's own data is not at fault.
    const std::string field = data::SourceField(setup.spec.data()) + ": ";
    return absl::Status(outcome.status().code(),
                        absl::StripPrefix(outcome.status().message(), field));
  }
  Print(options.json ? PredictionsJson(predictions)
        : csv        ? PredictionsCsv(predictions)
                     : PredictionsTable(predictions));
  const std::vector<int64_t> skipped = train::SkippedImages(setup);
  if (skipped.empty()) return Exit::kDone;
  PrintError(train::DescribeSkippedImages(setup, skipped));
  return Exit::kBadInput;
}

Result ExportModel(const ModelOptions& options, const Path& file) {
  if (Exists(file) && (IsFolder(file) || !data::HasExtension(file.native(), {".onnx"})))
    return BadInput("--onnx: will not write over ", file.string());
  ASSIGN_OR_RETURN(TrainedModel trained, TrainedModel::Load(options));
  RETURN_IF_ERROR(CheckClassifier(trained, "--onnx"));
  if (RealPath(file) == trained.spec().model().onnx())
    return BadInput("--onnx: ", file.string(), " is the model that the job starts from");
  ASSIGN_OR_RETURN(const model::Program model, trained.AsTrained());
  ASSIGN_OR_RETURN(const model::Weights weights, trained.WeightsOf(model));
  std::map<std::string, std::string> metadata;
  if (std::ssize(trained.class_names()) == model.output_width())
    metadata["classes"] = absl::StrJoin(trained.class_names(), "\n");
  RETURN_IF_ERROR(At("--onnx", AsBadInput(model::onnx::Export(model, weights, metadata, file))));
  Print(options.json ? FieldJson("onnx", file.string()) : "wrote " + Printable(file.string()));
  return Exit::kDone;
}

}  // namespace lockstep::cli
