#include "data/table/parse_table.h"

#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include "data/names.h"
#include "data/parse/cache.h"
#include "data/parse/python.h"
#include "data/table/label_table.h"
#include "data/table/table_set.h"
#include "job/recipe.h"
#include "job/task.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

Json KindsOf(const v1::Inputs& inputs) {
  Json kinds = Json::array();
  for (const v1::Column& column : inputs.features())
    kinds.push_back(Json::array({column.name(), column.kind()}));
  return kinds;
}

Json Describe(const v1::Inputs& trained) {
  Json model = {{"kinds", KindsOf(trained)},
                {"targets", Json::array()},
                {"classes", trained.classes()},
                {"width", trained.table_width()}};
  for (const v1::Column& column : trained.targets()) model["targets"].push_back(column.name());
  return model;
}

// What earlier files have settled about each column.
Json KnownColumns(const TableOptions& options) {
  const v1::Inputs* inputs = options.trained   ? options.trained
                             : options.resumed ? options.resumed
                                               : options.start;
  Json known = Json::array();
  if (inputs == nullptr) return known;
  for (const auto* columns : {&inputs->targets(), &inputs->features()}) {
    for (const v1::Column& column : *columns) {
      known.push_back({{"name", column.name()},
                       {"decimal", column.decimal()},
                       {"day_first", column.has_day_first() ? Json(column.day_first()) : Json()},
                       {"categories", column.categories()}});
    }
  }
  return known;
}

absl::Status CheckFormat(const Path& file) {
  if (!Exists(file)) return BadInput(file.string(), ": does not exist");
  if (!FormatOf(file).empty() && !IsFolder(file)) return absl::OkStatus();
  return BadInput(file.string(), ": is not a .csv, .tsv, .jsonl, .json or .parquet file");
}

}  // namespace

bool NamesFeatures(const v1::DataSpec& data) {
  return data.ignore_size() + data.categorical_size() + data.numeric_size() > 0;
}

bool IsOnTable(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  const Path file = data.path();
  if (!data.has_path() || job::IsOnText(spec) || spec.model().has_program() || !Exists(file))
    return false;
  if (NamesFeatures(data)) return !IsFolder(file);
  const bool may_be = !data.target().empty() || spec.model().arch() == "mlp" ||
                      job::LearnsTargets(job::TaskOf(spec));
  if (!may_be || IsFolder(file) || job::TaskOf(spec) == job::Task::kSegmentation) return false;
  if (HasExtension(file.native(), {".xlsx", ".xls", ".ods"})) return true;
  // An MLP's column of ids may happen to match the numbered images of some other data set.
  const bool is_mlp = spec.model().arch() == "mlp";
  return !FormatOf(file).empty() && !(IsTableName(file.native()) && NamesImages(file, is_mlp));
}

absl::StatusOr<std::string> ParseTable(const v1::JobSpec& spec, const TableOptions& options) {
  const v1::DataSpec& data = spec.data();
  RETURN_IF_ERROR(At("data.path", CheckFormat(data.path())));
  Json files = {{"train", data.path()}};
  if (data.has_eval_path()) {
    RETURN_IF_ERROR(At("data.eval_path", CheckFormat(data.eval_path())));
    files["eval"] = data.eval_path();
  }
  const Json settings = {{"task", spec.task()},
                         {"targets", data.target()},
                         {"ignore", data.ignore()},
                         {"categorical", data.categorical()},
                         {"numeric", data.numeric()},
                         {"decimal", data.decimal()},
                         {"day_first", data.has_day_first() ? Json(data.day_first()) : Json()},
                         {"labelled", options.labelled},
                         {"start", options.start ? KindsOf(*options.start) : Json::array()},
                         {"known", KnownColumns(options)},
                         {"resumed", options.resumed ? Json(options.resumed->classes()) : Json()},
                         {"model", options.trained ? Describe(*options.trained) : Json()}};
  std::string start;
  if (options.start != nullptr) {
    RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(*options.start, &start));
  }
  const auto inputs = [&](Sha256& hash) -> absl::Status {
    hash.Add(settings.dump(-1, ' ', true, Json::error_handler_t::replace)).Add(start);
    RETURN_IF_ERROR(HashContents(data.path(), hash));
    return data.has_eval_path() ? HashContents(data.eval_path(), hash) : absl::OkStatus();
  };
  const auto write = [&](const Path& folder) -> absl::Status {
    ASSIGN_OR_RETURN(PythonProcess python,
                     PythonProcess::Start({"_table", "tables are read", "pyarrow"}));
    RETURN_IF_ERROR(start.empty() ? absl::OkStatus()
                                  : WriteFileAtomically(folder / kStartFile, start));
    const Json request = {
        {"do", "table"}, {"settings", settings}, {"files", files}, {"folder", folder.string()}};
    return python.Ask(request, options.progress).status();
  };
  return At("data", ParseOnce(TableFolder("any").parent_path(), data.path(), inputs, write));
}

}  // namespace lockstep::data
