#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/model/inference.h"
#include "cli/model/inference_setup.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/formats/png_writer.h"
#include "data/image/class_folders.h"
#include "data/image/image_set.h"
#include "data/image/mask_colours.h"
#include "data/targets.h"
#include "data/text/token_set.h"
#include "job/schema.h"
#include "train/metrics/skips.h"
#include "train/predict/answer.h"

namespace lockstep::cli {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;
using enum job::Task;

// Each sample's answer, in the form that is to be printed.
class Listing {
 public:
  Listing(bool json, bool csv) : json_(json), csv_(csv) {}

  void Add(const train::Setup& setup, const std::string& name, const train::Answer& answer) {
    if (json_) return AddJson(JsonOf(setup, name, answer));
    if (csv_) return AddCsv(setup, name, answer);
    Row& row = rows_.emplace_back(Row{name, answer.ToString(setup)});
    if (setup.task() != kClassification) return;
    row[1] = setup.ClassName(answer.chosen[0]);
    row.push_back(absl::StrFormat("%.2f%%", 100 * answer.values[answer.chosen[0]]));
  }

  void AddMask(const std::string& name, const std::string& mask) {
    if (json_) return AddJson({{"file", name}, {"mask", mask}});
    if (!csv_) return rows_.push_back({name, mask});
    absl::StrAppend(&text_, text_.empty() ? "file,mask" : "", "\n", CsvCell(name), ",",
                    CsvCell(mask));
  }

  std::string Text() const {
    if (json_) return text_.empty() ? "[]" : text_ + "\n]";
    return csv_ ? text_ : Table(rows_);
  }

 private:
  static Json JsonOf(const train::Setup& setup, const std::string& name,
                     const train::Answer& answer) {
    const auto& [values, chosen] = answer;
    if (setup.task() == kRegression)
      return {{"file", name}, {"value", values.size() == 1 ? Json(values[0]) : Json(values)}};
    if (setup.task() == kClassification)
      return {{"file", name},
              {"class", setup.ClassName(chosen[0])},
              {"probability", values[chosen[0]]}};
    Json entry = {{"file", name}, {"classes", Json::array()}, {"probabilities", Json::array()}};
    for (const int64_t index : chosen) {
      entry["classes"].push_back(setup.ClassName(index));
      entry["probabilities"].push_back(values[index]);
    }
    return entry;
  }

  void AddJson(const Json& entry) {
    absl::StrAppend(&text_, text_.empty() ? "[\n  " : ",\n  ",
                    entry.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  void AddCsv(const train::Setup& setup, const std::string& name, const train::Answer& answer) {
    const bool classifies = setup.task() == kClassification;
    if (text_.empty()) {
      text_ = "file";
      for (const std::string& heading :
           classifies ? Row{"class", "probability"} : setup.splits.targets->names)
        absl::StrAppend(&text_, ",", CsvCell(heading));
    }
    absl::StrAppend(&text_, "\n", CsvCell(name));
    if (classifies) {
      const int64_t best = answer.chosen[0];
      absl::StrAppendFormat(&text_, ",%s,%.6f", CsvCell(setup.ClassName(best)),
                            answer.values[best]);
      return;
    }
    for (const double value : answer.values) absl::StrAppendFormat(&text_, ",%.10g", value);
  }

  const bool json_;
  const bool csv_;
  std::string text_;
  std::vector<Row> rows_;
};

using Namer = std::function<std::string(int64_t index)>;

// Returns whether every sample could be read.
absl::StatusOr<bool> Run(const TrainedModel& model, const train::Setup& setup,
                         const train::Evaluator::Listener& listener) {
  if (const auto outcome = RunInference(model, setup, listener); !outcome.ok()) {
    // The job's own data is not at fault.
    const std::string field = data::SourceField(setup.spec.data()) + ": ";
    return absl::Status(outcome.status().code(),
                        absl::StripPrefix(outcome.status().message(), field));
  }
  const std::vector<int64_t> skipped = train::SkippedImages(setup);
  if (!skipped.empty()) PrintError(train::DescribeSkippedImages(setup, skipped));
  return skipped.empty();
}

absl::StatusOr<bool> AddAnswers(const TrainedModel& model, const train::Setup& setup,
                                Listing& listing, const Namer& name_of = nullptr) {
  return Run(model, setup, [&](int64_t index, float, auto outputs) {
    listing.Add(setup, name_of ? name_of(index) : setup.eval_collator->NameOf(index),
                train::Answer::From(setup, outputs));
    return absl::OkStatus();
  });
}

// Each is named by its file and line, or is itself the name.
absl::StatusOr<bool> AddTexts(TrainedModel& model, const PredictOptions& wanted, Listing& listing) {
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
  ASSIGN_OR_RETURN(const train::Setup setup, SetUpForTexts(model, files));
  return AddAnswers(model, setup, listing, [&](int64_t index) {
    const auto [file, line] = setup.splits.eval_tokens->OriginOf(index);
    return file < given ? absl::StrCat(files[file].string(), ":", line) : wanted.texts.at(line - 1);
  });
}

// Writes a mask for each image, in the colours of the training set's.
class MaskWriter {
 public:
  MaskWriter(TrainedModel& model, Path out) : model_(model), out_(std::move(out)) {}

  absl::StatusOr<bool> AddMasks(const std::vector<Path>& paths, Listing& listing) {
    RETURN_IF_ERROR(Plan(paths));
    RETURN_IF_ERROR(At("--out", CreateFolders(out_)));
    bool is_whole = true;
    for (const auto& [sides, files] : by_sides_) {
      ASSIGN_OR_RETURN(const train::Setup setup, SetUpForImages(model_, files));
      ASSIGN_OR_RETURN(const bool read, Run(model_, setup, [&](int64_t index, float, auto outputs) {
                         const std::string name = setup.eval_collator->NameOf(index);
                         listing.AddMask(name, masks_.at(name));
                         return Write(setup, sides, outputs, masks_.at(name));
                       }));
      is_whole = is_whole && read;
    }
    return is_whole;
  }

 private:
  using Sides = std::pair<int64_t, int64_t>;

  // A graph is for one size, so the images go through in groups.
  absl::Status Plan(const std::vector<Path>& paths) {
    ASSIGN_OR_RETURN(data::Listings listings, data::ListUnlabelled(paths));
    // It says what is wrong.
    if (listings.train.entries.empty()) return SetUpForImages(model_, paths).status();
    std::ranges::for_each(listings.notes, PrintError);
    const std::shared_ptr<data::Dataset> images = data::NewImageSet(std::move(listings.train));
    std::set<Path> taken;
    std::string bytes;
    for (int64_t index = 0; index < images->size(); ++index) {
      const std::string name = images->NameOf(index);
      RETURN_IF_ERROR(At(name, AsBadInput(images->ReadEncoded(index, bytes).status())));
      const absl::StatusOr<data::ImageShape> shape = data::ShapeOfImage(bytes);
      RETURN_IF_ERROR(At(name, AsBadInput(shape.status())));
      const Path mask = out_ / Path(name).filename().replace_extension(".png");
      if (Exists(mask) || !taken.insert(mask).second)
        return BadInput("--out: will not write the mask of ", name, " over ", mask.string());
      masks_[name] = mask;
      by_sides_[{shape->height, shape->width}].push_back(name);
    }
    return absl::OkStatus();
  }

  // At the image's own size, unless the transforms leave only a part of it.
  static absl::Status Write(const train::Setup& setup, Sides sides, std::span<const float> guesses,
                            const Path& file) {
    const ops::Shape& seen = setup.eval_collator->schema()[job::kImagesField].shape;
    const auto reframes = [](const v1::Transform& it) {
      return it.has_center_crop() || it.has_pad() || it.has_random_crop() ||
             it.has_random_resized_crop();
    };
    const v1::DataSpec& data = setup.spec.data();
    if (std::ranges::any_of(data.eval_transforms(), reframes) ||
        std::ranges::any_of(data.transforms(), reframes))
      sides = {seen[0], seen[1]};
    const data::MaskColours colours(setup.splits.class_names);
    const data::ImageShape shape = {sides.first, sides.second, colours.are_grey() ? 1 : 3};
    std::vector<uint8_t> pixels;
    for (int64_t i = 0; i < shape.height * shape.width; ++i) {
      const int64_t row = (2 * (i / shape.width) + 1) * seen[0] / (2 * shape.height);
      const int64_t column = (2 * (i % shape.width) + 1) * seen[1] / (2 * shape.width);
      const auto guess = static_cast<int64_t>(guesses[row * seen[1] + column]);
      if (guess >= setup.classes())
        return absl::OutOfRangeError("the model's scores are not finite");
      for (int64_t channel = shape.channels; channel-- > 0;)
        pixels.push_back(static_cast<uint8_t>(colours.Of(guess) >> 8 * channel));
    }
    ASSIGN_OR_RETURN(const std::string png, data::EncodePng(pixels, shape));
    return At("--out", WriteFileAtomically(file, png));
  }

  TrainedModel& model_;
  const Path out_;
  std::map<Sides, std::vector<Path>> by_sides_;
  // By the image.
  std::map<std::string, std::string> masks_;
};

absl::StatusOr<bool> AddAll(TrainedModel& model, const PredictOptions& wanted, Listing& listing) {
  const bool segments = job::TaskOf(model.spec()) == kSegmentation;
  if (segments == wanted.out.empty())
    return BadInput("--out: ",
                    segments ? "must name a folder for the masks" : "is only for segmentation");
  if (model.language() != nullptr) return AddTexts(model, wanted, listing);
  ASSIGN_OR_RETURN(const v1::Inputs inputs, model.Inputs());
  const bool takes_rows = !inputs.features().empty();
  if (!wanted.texts.empty())
    return BadInput("--text: this model ", takes_rows ? "takes a table" : "classifies images");
  const std::vector<Path> paths(wanted.paths.begin(), wanted.paths.end());
  if (segments) return MaskWriter(model, wanted.out).AddMasks(paths, listing);
  if (!takes_rows) {
    ASSIGN_OR_RETURN(const train::Setup setup, SetUpForImages(model, paths));
    return AddAnswers(model, setup, listing);
  }
  for (const Path& path : paths) {
    ASSIGN_OR_RETURN(const train::Setup setup, SetUpForTable(model, path));
    RETURN_IF_ERROR(AddAnswers(model, setup, listing).status());
  }
  return true;
}

}  // namespace

Result Predict(const ModelOptions& options, const PredictOptions& wanted) {
  if (wanted.paths.empty() && wanted.texts.empty())
    return BadInput("predict: needs a FILE, or --text");
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::Load(options));
  RETURN_IF_ERROR(model.CheckHasOutputs("predict"));
  Listing listing(options.json, wanted.csv);
  ASSIGN_OR_RETURN(const bool is_whole, AddAll(model, wanted, listing));
  Print(listing.Text());
  return is_whole ? Exit::kDone : Exit::kBadInput;
}

}  // namespace lockstep::cli
