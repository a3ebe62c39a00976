#include <algorithm>

#include <absl/strings/str_join.h>
#include <google/protobuf/json/json.h>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/model/inference.h"
#include "cli/model/inference_setup.h"
#include "cli/output/describe.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/names.h"
#include "data/text/token_set.h"
#include "job/job_file.h"
#include "job/recipe.h"
#include "model/onnx/export.h"
#include "ops/cpu/backend.h"
#include "train/metrics/skips.h"
#include "train/predict/answer.h"

namespace lockstep::cli {
namespace {

void AddToReport(const train::Setup& setup, int64_t index, double loss, const train::Answer& answer,
                 ClassReport& report) {
  const int64_t guess = answer.chosen[0];
  constexpr size_t kMistakesKept = 10;
  const int64_t label = setup.EvalLabel(index);
  ++report.classes[label].samples;
  ++report.confusion[{label, guess}];
  if (guess == label) {
    ++report.classes[label].correct;
    return;
  }
  const auto place =
      std::ranges::upper_bound(report.mistakes, loss, std::greater(), &Mistake::loss);
  report.mistakes.insert(
      place, {{setup.eval_collator->NameOf(index), setup.ClassName(guess), answer.values[guess]},
              setup.ClassName(label),
              loss});
  if (report.mistakes.size() > kMistakesKept) report.mistakes.pop_back();
}

}  // namespace

Result Evaluate(const ModelOptions& options, const Path& logits_file) {
  if (Exists(logits_file)) return BadInput("--logits: ", logits_file.string(), " is there already");
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Load(options));
  RETURN_IF_ERROR(logits_file.empty() ? absl::OkStatus() : model.CheckHasOutputs("--logits"));
  const bool classifies = job::TaskOf(model.spec()) == job::Task::kClassification;
  if (!classifies && !logits_file.empty())
    return BadInput("--logits: is for classification; `predict` gives this model's outputs");
  ASSIGN_OR_RETURN(const train::Setup setup, SetUpForEvaluation(model));
  ClassReport report;
  for (int64_t i = 0; classifies && i < setup.classes(); ++i)
    report.classes.push_back({setup.ClassName(i)});
  std::vector<float> all_logits;
  std::vector<int64_t> labels;
  const Instant start = Now();
  ASSIGN_OR_RETURN(const auto outcome,
                   RunInference(model, setup, [&](int64_t index, float loss, auto logits) {
                     if (classifies)
                       AddToReport(setup, index, loss, train::Answer::From(setup, logits), report);
                     if (logits_file.empty()) return absl::OkStatus();
                     all_logits.insert(all_logits.end(), logits.begin(), logits.end());
                     labels.push_back(setup.EvalLabel(index));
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
  progress.set_classes(setup.classes());
  progress.set_device(outcome.device);
  progress.set_skipped_images(std::ssize(skipped));
  progress.set_samples_per_second(static_cast<double>(outcome.evaluation.samples()) /
                                  Seconds(Now() - start));
  if (setup.splits.eval_tokens)
    progress.set_tokens_per_second(progress.samples_per_second() *
                                   setup.splits.eval_tokens->mean_length());
  Print(options.json ? EvaluationJson(job, report) : DescribeEvaluation(progress, report));
  return Exit::kDone;
}

Result ExportModel(const ModelOptions& options, const Path& file) {
  if (Exists(file) && (IsFolder(file) || !data::HasExtension(file.native(), {".onnx"})))
    return BadInput("--onnx: will not write over ", file.string());
  ASSIGN_OR_RETURN(TrainedModel trained, TrainedModel::Load(options));
  RETURN_IF_ERROR(trained.CheckHasOutputs("--onnx"));
  if (trained.language() != nullptr)
    return BadInput("--onnx: is for models of images and tables; use --hf");
  if (RealPath(file) == trained.spec().model().onnx())
    return BadInput("--onnx: ", file.string(), " is the model that the job starts from");
  ASSIGN_OR_RETURN(const model::Program model, trained.AsTrained());
  const auto host = ops::cpu::NewBackend(1);
  ASSIGN_OR_RETURN(const auto state, LoadState(trained, model, *host));
  std::map<std::string, std::string> metadata;
  if (std::ssize(trained.class_names()) == model.output_width())
    metadata["classes"] = absl::StrJoin(trained.class_names(), "\n");
  ASSIGN_OR_RETURN(const v1::Inputs inputs, trained.Inputs());
  if (!inputs.features().empty()) {
    RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
        inputs, &metadata["inputs"],
        {.always_print_fields_with_no_presence = true, .preserve_proto_field_names = true}));
  }
  RETURN_IF_ERROR(
      At("--onnx", AsBadInput(model::onnx::Export(model, state->reader(), metadata, file))));
  Print(options.json ? FieldJson("onnx", file.string()) : "wrote " + Printable(file.string()));
  return Exit::kDone;
}

}  // namespace lockstep::cli
