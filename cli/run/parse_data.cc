#include "cli/run/parse_data.h"

#include <optional>

#include "cli/output/terminal.h"
#include "cli/run/stored_inputs.h"
#include "data/image/parse_pictures.h"
#include "data/table/parse_table.h"
#include "job/complete.h"

namespace lockstep::cli {
namespace {

std::function<void(double)> ShareShownOn(ProgressDisplay& display, const char* doing) {
  return [&display, doing](double done) {
    display.Status(doing, done, absl::StrCat(static_cast<int>(100 * done), "%"));
  };
}

// The encoding that the job's starting weights were trained with, if that is known.
absl::StatusOr<std::optional<v1::Inputs>> EncodingAtStart(const v1::JobSpec& spec,
                                                          const ParseOptions& options) {
  if (options.trained != nullptr) return std::nullopt;
  std::optional<v1::Inputs> inputs;
  if (options.resumed != nullptr) {
    // The weights may have gone, and the checkpoint has what the run made of them.
    if (!options.resumed->start_weights_sha256().empty()) inputs = options.resumed->inputs();
  } else if (spec.model().has_weights() && Exists(spec.model().weights())) {
    ASSIGN_OR_RETURN(inputs, At("model.weights", InputsOfWeights(spec.model().weights())));
    if (!inputs) {
      PrintError(
          "warning: model.weights is no checkpoint, and does not lie beside its run's inputs.json, "
          "so the columns are encoded anew, and may not mean to it what they did");
    }
  }
  if (inputs && inputs->features().empty()) return std::nullopt;
  return inputs;
}

absl::Status ParseTable(v1::JobSpec& spec, const ParseOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<v1::Inputs> start, EncodingAtStart(spec, options));
  ProgressDisplay display;
  ASSIGN_OR_RETURN(
      const std::string name,
      data::ParseTable(spec, {options.trained, start ? &*start : nullptr, options.labelled,
                              ShareShownOn(display, "reading the table")}));
  spec.mutable_data()->set_table(name);
  return job::Complete(spec);
}

}  // namespace

absl::StatusOr<bool> ParsePictures(job::JobFile& file) {
  ProgressDisplay display;
  ASSIGN_OR_RETURN(const std::optional<std::string> name,
                   data::ParsePictures(file.spec(), ShareShownOn(display, "reading the pictures")));
  if (name) file.mutable_spec().mutable_data()->set_pictures(*name);
  return name.has_value();
}

absl::StatusOr<bool> ParseData(job::JobFile& file, const ParseOptions& options) {
  v1::DataSpec& data = *file.mutable_spec().mutable_data();
  const bool takes_rows = options.trained != nullptr && !options.trained->features().empty();
  if (!takes_rows && (data.has_table() || data.has_pictures()) && data.has_path() &&
      !Exists(data.path())) {
    return BadInput("data.path: ", data.path(), ": does not exist");
  }
  // A run's job.yaml has those of the data as it was.
  data.clear_table();
  data.clear_pictures();
  if (!takes_rows) {
    ASSIGN_OR_RETURN(const bool has_pictures, ParsePictures(file));
    if (has_pictures) return true;
    if (options.trained != nullptr || !data::IsOnTable(file.spec())) return false;
  }
  RETURN_IF_ERROR(ParseTable(file.mutable_spec(), options));
  return true;
}

}  // namespace lockstep::cli
