#include <algorithm>
#include <fstream>

#include <nlohmann/json.hpp>

#include "base/process.h"
#include "cli/commands/commands.h"
#include "cli/output/terminal.h"
#include "cli/run/parse_data.h"
#include "cli/run/start_weights.h"
#include "cli/run/submission.h"
#include "job/message_json.h"
#include "job/schema.h"
#include "ops/cpu/backend.h"
#include "train/loop.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<train::Setup> SetUp(job::JobFile file,
                                   std::shared_ptr<const model::Imported> imported) {
  RETURN_IF_ERROR(ParseImages(file).status());
  ProgressDisplay display;
  absl::StatusOr<data::Splits> splits =
      data::Open(file.spec(), {.download = DownloadShowingProgress, .progress = ShownOn(display)});
  if (absl::IsNotFound(splits.status())) return AsBadInput(splits.status());
  RETURN_IF_ERROR(splits.status());
  return train::Setup::Create(file.spec(), *std::move(splits), std::move(imported));
}

}  // namespace

Result WriteSamples(const JobArguments& job, const Path& file) {
  constexpr int64_t kBytes = 16 << 20;
  ASSIGN_OR_RETURN(const auto job_file, job::JobFile::Load(job.file, {}));
  ASSIGN_OR_RETURN(const train::Setup setup, SetUp(job_file, nullptr));
  const ops::Shape& shape = setup.program.schema()[job::kImagesField].shape;
  const int64_t wanted = std::clamp<int64_t>(kBytes / (8 * ops::Elements(shape)), 16, 512);
  std::vector<float> images;
  std::vector<int64_t> labels;
  data::Scratch scratch;
  for (const auto& [split, dataset] : {std::pair{data::Split::kTrain, setup.splits.train},
                                       {data::Split::kEval, setup.splits.eval}}) {
    ASSIGN_OR_RETURN(const auto transforms,
                     data::Transforms::Create(setup.spec.data(), split, dataset->shape()));
    for (int64_t i = 0; i < std::min(wanted, dataset->size()); ++i) {
      const int64_t index = Shuffled(i, dataset->size(), setup.spec.seed(), 0);
      // Training says what is wrong with a sample.
      if (!transforms.Load(*dataset, index, {}, i, scratch).ok()) continue;
      images.insert(images.end(), scratch.image.pixels.begin(), scratch.image.pixels.end());
      labels.push_back(dataset->Label(index));
    }
  }
  const int64_t count = std::ssize(labels);
  const std::vector sizes = {setup.splits.train->size(), setup.splits.eval->size()};
  RETURN_IF_ERROR(WriteFileAtomically(
      file, model::SerializeSafetensors(
                {{"sizes", {"I64", {2}, model::ViewOf(sizes)}},
                 {"images", {"F32", {count, shape[0], shape[1], shape[2]}, model::ViewOf(images)}},
                 {"labels", {"I64", {count}, model::ViewOf(labels)}}})));
  return Exit::kDone;
}

Result WriteCompleted(const JobArguments& job, const Path& file) {
  ASSIGN_OR_RETURN(const auto job_file, job::JobFile::Load(job.file, {}));
  RETURN_IF_ERROR(WriteFileAtomically(file, job::MessageJson(job_file.spec())));
  return Exit::kDone;
}

Result WriteFirstGradients(const JobArguments& job, const Path& file) {
  ASSIGN_OR_RETURN(const auto job_file, job::JobFile::Load(job.file, {}));
  ASSIGN_OR_RETURN(const FileBytes weights, ReadStartWeights(job_file.spec(), ""));
  ASSIGN_OR_RETURN(const auto imported, model::ImportedModel(job_file.spec(), weights));
  ASSIGN_OR_RETURN(const train::Setup setup, SetUp(job_file, imported));
  const auto backend = ops::cpu::NewBackend(AvailableCores());
  train::SilentObserver observer;
  ASSIGN_OR_RETURN(auto training,
                   train::TrainLoop::Create(setup, *backend, observer,
                                            {train::Origin::Kind::kWeights, weights}));
  RETURN_IF_ERROR(training->StepAlone().status());
  const std::vector<model::TensorReader> moments = training->state().moment_readers();
  if (moments.size() != 1) return BadInput("optimizer: must be sgd with momentum");
  // Bare floats, a tensor at a time, since a large model's check would wait for a copy or a sync.
  std::ofstream out(file, std::ios::binary);
  nlohmann::json names = nlohmann::json::array();
  for (const model::StateTensor& tensor : setup.program.tensors()) {
    if (!tensor.trained) continue;
    RETURN_IF_ERROR(
        SourceOf(tensor, model::NonFinite::kAllow, moments[0]).write([&](std::string_view bytes) {
          out << bytes;
          return absl::OkStatus();
        }));
    names.push_back(tensor.name);
  }
  if (!out.flush()) return ErrnoStatus("cannot write " + file.string());
  Print(nlohmann::json{{"tensors", names}}.dump());
  return Exit::kDone;
}

}  // namespace lockstep::cli
