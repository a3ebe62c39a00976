#include "data/image/parse_images.h"

#include <algorithm>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/signals.h"
#include "base/text.h"
#include "data/formats/parquet_files.h"
#include "data/image/packed.h"
#include "data/parse/cache.h"
#include "data/parse/python.h"
#include "data/table/parse_table.h"
#include "job/recipe.h"

namespace lockstep::data {
namespace {

// The splits of data.path, with those of data.eval_path in the place of its validation set.
absl::StatusOr<ParquetFiles::Splits> ParquetSplitsOf(const v1::DataSpec& data,
                                                     const ParquetFiles& found,
                                                     const ParquetFiles& of_eval_path) {
  ASSIGN_OR_RETURN(ParquetFiles::Splits splits,
                   At("data.path", found.Split(/*wants_eval=*/!data.has_eval_path())));
  if (of_eval_path.empty()) return splits;
  ASSIGN_OR_RETURN(ParquetFiles::Splits given,
                   At("data.eval_path", of_eval_path.Split(/*wants_eval=*/true)));
  splits.eval = given.eval.empty() ? given.train : given.eval;
  std::ranges::move(given.notes, std::back_inserter(splits.notes));
  return splits;
}

// Returns the folder's name. If the files have no images, it has only their columns' names.
absl::StatusOr<std::string> ExtractOnce(const v1::JobSpec& spec, const ParquetFiles::Splits& splits,
                                        const std::function<void(double)>& progress) {
  const v1::DataSpec& data = spec.data();
  std::map<std::string, std::vector<std::string>> files;
  for (const std::string& name : splits.train)
    files["train"].push_back(ParquetPath(data.path(), name));
  for (const std::string& name : splits.eval)
    files["eval"].push_back(
        ParquetPath(data.has_eval_path() ? data.eval_path() : data.path(), name));
  const nlohmann::json settings = {{"task", spec.task()},
                                   {"image", data.image()},
                                   {"targets", data.target()},
                                   {"names", {{"train", splits.train}, {"eval", splits.eval}}},
                                   {"own_eval_path", data.has_eval_path()},
                                   {"notes", splits.notes}};
  const auto inputs = [&](Sha256& hash) -> absl::Status {
    hash.Add(settings.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
    for (const auto& [split, paths] : files) {
      for (const std::string& path : paths) {
        if (StopRequested()) return absl::CancelledError("stopped");
        RETURN_IF_ERROR(HashContents(path, hash));
      }
    }
    return absl::OkStatus();
  };
  const auto write = [&](const Path& folder) -> absl::Status {
    ASSIGN_OR_RETURN(PythonProcess python,
                     PythonProcess::Start({"_table", "Parquet files are read", "pyarrow"}));
    const nlohmann::json request = {
        {"do", "pictures"}, {"settings", settings}, {"files", files}, {"folder", folder.string()}};
    return python.Ask(request, progress).status();
  };
  return At("data", ParseOnce(ImagesFolder("any").parent_path(), data.path(), inputs, write));
}

}  // namespace

absl::StatusOr<std::optional<std::string>> ParseImages(
    const v1::JobSpec& spec, const std::function<void(double)>& progress) {
  const v1::DataSpec& data = spec.data();
  // Such a table may have a column of images, which is to be ignored.
  const bool is_table = NamesFeatures(data) && !data.has_image() && IsOnTable(spec);
  if (!data.has_path() || job::IsOnText(spec) || is_table) return std::nullopt;
  const ParquetFiles found = ParquetFiles::Find(data.path());
  if (found.empty()) return std::nullopt;
  const ParquetFiles of_eval_path =
      data.has_eval_path() ? ParquetFiles::Find(data.eval_path()) : ParquetFiles();
  ASSIGN_OR_RETURN(const ParquetFiles::Splits splits, ParquetSplitsOf(data, found, of_eval_path));
  if (data.has_eval_path() && !Exists(data.eval_path()))
    return BadInput("data.eval_path: ", data.eval_path(), ": does not exist");
  ASSIGN_OR_RETURN(std::string name, ExtractOnce(spec, splits, progress));

  const Path folder = ImagesFolder(name);
  if (const absl::StatusOr<std::string> columns = ReadFile(folder / "no-pictures.txt", 1 << 20);
      columns.ok()) {
    if (found.has_other_data() || IsOnTable(spec)) return std::nullopt;
    return BadInput("data.path: ", ParquetPath(data.path(), splits.train[0]).string(),
                    ": has no images in its columns, ", Printable(*columns),
                    "; a table of features is one file, and needs data.target");
  }
  return name;
}

}  // namespace lockstep::data
