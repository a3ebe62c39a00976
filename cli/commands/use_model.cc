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
#include "data/text/token_set.h"
#include "job/job_file.h"
#include "job/recipe.h"
#include "model/onnx/export.h"
#include "train/metrics/skips.h"

namespace lockstep::cli {
namespace {

Prediction PredictionFor(const train::Setup& setup, int64_t index, const Guess& guess) {
  return {setup.splits.eval ? setup.splits.eval->NameOf(index) : setup.eval_collator->NameOf(index),
          setup.ClassName(guess.index), guess.probability};
}

void Enter(const train::Setup& setup, int64_t index, double loss, const Guess& guess,
           ClassReport& report) {
  constexpr size_t kMistakesKept = 10;
  const int64_t label = setup.EvalLabel(index);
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
  if (job::IsCausalLm(model.spec()))
    return BadInput(what,
                    ": is for classifiers; a language model has `generate` and `export --hf`");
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

void PrintPredictions(const std::vector<Prediction>& predictions, bool json, bool csv) {
  Print(json  ? PredictionsJson(predictions)
        : csv ? PredictionsCsv(predictions)
              : PredictionsTable(predictions));
}

// Each is named by its file and line, or is itself the name.
absl::StatusOr<std::vector<Prediction>> ClassifyTexts(TrainedModel& model,
                                                      const PredictOptions& wanted) {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  std::vector<Path> files;
  for (const std::string& path : wanted.paths) {
    ASSIGN_OR_RETURN(const std::vector<Path> found, data::ListTextFiles(path));
    files.insert(files.end(), found.begin(), found.end());
  }
  const int64_t given = std::ssize(files);
  if (!wanted.texts.empty()) {
    RETURN_IF_ERROR(WriteFileAtomically(files.emplace_back(folder.path() / "texts.jsonl"),
                                        TextsJsonLines(wanted.texts)));
  }
  ASSIGN_OR_RETURN(const train::Setup setup, model.ForTexts(files));
  std::vector<Prediction> predictions;
  RETURN_IF_ERROR(
      model
          .Run(setup,
               [&](int64_t index, float, auto logits) {
                 const auto [file, line] = setup.splits.eval_tokens->OriginOf(index);
                 predictions.push_back(PredictionFor(setup, index, Guess::From(logits)));
                 predictions.back().file = file < given
                                               ? absl::StrCat(files[file].string(), ":", line)
                                               : wanted.texts.at(line - 1);
                 return absl::OkStatus();
               })
          .status());
  return predictions;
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
  progress.set_device(outcome.device);
  progress.set_skipped_images(std::ssize(skipped));
  progress.set_samples_per_second(static_cast<double>(outcome.evaluation.samples()) /
                                  Seconds(Now() - start));
  if (setup.splits.eval_tokens)
    progress.set_tokens_per_second(progress.samples_per_second() *
                                   setup.splits.eval_tokens->mean_length());
  Print(options.json ? EvaluationJson(job, report)
                     : DescribeEvaluation(outcome.evaluation, report));
  return Exit::kDone;
}

Result Predict(const ModelOptions& options, const PredictOptions& wanted) {
  const auto& [paths, texts, csv] = wanted;
  if (paths.empty() && texts.empty()) return BadInput("predict: needs a FILE, or --text");
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Load(options));
  RETURN_IF_ERROR(CheckClassifier(model, "predict"));
  if (model.language() != nullptr) {
    ASSIGN_OR_RETURN(const std::vector<Prediction> predictions, ClassifyTexts(model, wanted));
    PrintPredictions(predictions, options.json, csv);
    return Exit::kDone;
  }
  if (!texts.empty()) return BadInput("--text: this model classifies pictures");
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
  PrintPredictions(predictions, options.json, csv);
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
  if (trained.language() != nullptr) return BadInput("--onnx: is for models of pictures; use --hf");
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
