#include "cli/run/parse_data.h"

#include <optional>

#include "base/s3_url.h"
#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "cli/run/stored_inputs.h"
#include "cli/s3/inputs.h"
#include "data/image/parse_images.h"
#include "data/table/parse_table.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "job/task.h"

namespace lockstep::cli {
namespace {

std::function<void(double)> ShareShownOn(ProgressDisplay& display, const char* doing) {
  return [&display, doing](double done) {
    display.Status(doing, done, absl::StrCat(static_cast<int>(100 * done), "%"));
  };
}

// A run's own weights come with its inputs.json.
absl::StatusOr<Path> LocalWeights(const std::string& path) {
  const absl::StatusOr<S3Url> url = S3Url::Parse(path);
  if (!url.ok() || (url->Name() != kWeightsFile && url->Name() != kBestWeightsFile))
    return LocalFile(path);
  ASSIGN_OR_RETURN(const Path run, LocalRunFolder(url->Parent().ToString(), RunPart::kResults));
  return run / url->Name();
}

// The encoding that the job's starting weights were trained with, if that is known.
absl::StatusOr<std::optional<v1::Inputs>> EncodingAtStart(const v1::JobSpec& spec,
                                                          const ParseOptions& options) {
  if (options.trained != nullptr) return std::nullopt;
  std::optional<v1::Inputs> inputs;
  if (options.resumed != nullptr) {
    // The weights may have gone, and the checkpoint has what the run made of them.
    if (!options.resumed->start_weights_sha256().empty()) inputs = options.resumed->inputs();
  } else if (const std::string& weights = spec.model().weights();
             S3Url::IsOne(weights) || Exists(weights)) {
    ASSIGN_OR_RETURN(const Path file, At("model.weights", LocalWeights(weights)));
    ASSIGN_OR_RETURN(inputs, At("model.weights", InputsOfWeights(file)));
    if (!inputs) {
      PrintError(
          "warning: model.weights is no checkpoint, and does not lie beside its run's inputs.json, "
          "so the columns are encoded anew, and may not mean to it what they did");
    }
  }
  if (inputs && inputs->features().empty()) return std::nullopt;
  return inputs;
}

absl::StatusOr<std::string> ParseTable(const v1::JobSpec& spec, const ParseOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<v1::Inputs> start, EncodingAtStart(spec, options));
  ProgressDisplay display;
  return data::ParseTable(spec, {options.trained, start ? &*start : nullptr, options.labelled,
                                 ShareShownOn(display, "reading the table"),
                                 options.resumed ? &options.resumed->inputs() : nullptr});
}

// Otherwise a file in S3 is left for the workers to read.
bool AsksForTable(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  return data.target_size() + data.ignore_size() + data.categorical_size() + data.numeric_size() >
             0 ||
         spec.model().arch() == "mlp" || job::LearnsTargets(job::TaskOf(spec));
}

}  // namespace

absl::StatusOr<bool> ParseImages(job::JobFile& file) {
  v1::JobSpec here = file.spec();
  if (!job::IsOnText(here)) {
    ASSIGN_OR_RETURN(*here.mutable_data(), WithLocalParquet(here.data()));
  }
  ProgressDisplay display;
  ASSIGN_OR_RETURN(const std::optional<std::string> name,
                   data::ParseImages(here, ShareShownOn(display, "reading the images")));
  if (name) file.mutable_spec().mutable_data()->set_pictures(*name);
  return name.has_value();
}

absl::StatusOr<bool> ParseData(job::JobFile& file, const ParseOptions& options) {
  v1::DataSpec& data = *file.mutable_spec().mutable_data();
  const bool takes_rows = options.trained != nullptr && !options.trained->features().empty();
  if (!takes_rows && (data.has_table() || data.has_pictures()) && data.has_path() &&
      !Exists(data.path()) && !S3Url::IsOne(data.path())) {
    return BadInput("data.path: ", data.path(), ": does not exist");
  }
  // A run's job.yaml has those of the data as it was.
  data.clear_table();
  data.clear_pictures();
  if (!takes_rows) {
    ASSIGN_OR_RETURN(const bool has_images, ParseImages(file));
    if (has_images) return true;
    if (options.trained != nullptr) return false;
  }
  v1::JobSpec here = file.spec();
  if (takes_rows || AsksForTable(here)) {
    ASSIGN_OR_RETURN(*here.mutable_data(), WithLocalTables(data));
  }
  if (!takes_rows && !data::IsOnTable(here)) return false;
  ASSIGN_OR_RETURN(*data.mutable_table(), ParseTable(here, options));
  RETURN_IF_ERROR(job::Complete(file.mutable_spec()));
  return true;
}

}  // namespace lockstep::cli
