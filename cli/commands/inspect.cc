// `lockstep inspect` and `lockstep models`: what a model is made of.

#include "cli/commands/commands.h"
#include "cli/model/trained_model.h"
#include "cli/output/describe.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/fetch/hub.h"
#include "job/schema.h"
#include "model/tasks/tasks.h"
#include "model/zoo/zoo.h"

namespace lockstep::cli {
namespace {

std::string RoleOf(const model::StateTensor& tensor) {
  return tensor.frozen ? "frozen" : tensor.trained ? "trained" : "statistic";
}

}  // namespace

Result Inspect(const ModelOptions& options) {
  ASSIGN_OR_RETURN(TrainedModel loaded, TrainedModel::Load(options, JobFileAs::kToBeTrained));
  ASSIGN_OR_RETURN(const model::Program model, loaded.AsTrained());
  ModelListing listing = {{}, model.output_width(), model.parameter_count()};
  if (loaded.has_own_loss() || loaded.language() != nullptr) {
    listing.fields = ops::ToString(model.schema());
  } else {
    const ops::Shape& image = model.schema()[job::kImagesField].shape;
    listing.input = {image[2], image[0], image[1]};
    if (loaded.spec().data().has_table()) listing.input.resize(1);
  }
  for (const model::StateTensor& tensor : model.tensors())
    listing.tensors.push_back({tensor.name, tensor.shape, RoleOf(tensor)});
  for (const model::FixedTensor& tensor : model.fixed_tensors())
    listing.tensors.push_back({tensor.name, tensor.shape, "fixed"});
  Print(options.json ? ModelJson(listing) : DescribeModel(listing));
  return Exit::kDone;
}

Result ListModels(bool json) {
  std::vector<ZooListing> models;
  for (const model::zoo::Entry& entry : model::zoo::All()) {
    const std::string text = absl::StrCat("{model: ", entry.name, ", data: mnist, shard_size: 2}");
    ASSIGN_OR_RETURN(const auto file, job::JobFile::Parse(text, "zoo.yaml", {}));
    ASSIGN_OR_RETURN(const auto built,
                     model::ProgramFor(file.spec(), {entry.side, entry.side, 3}, 1000));
    const bool cached = !entry.repository.empty() && data::IsInHubCache(entry.repository);
    models.push_back({entry.name, built.parameter_count(), entry.repository, cached, entry.side});
  }
  Print(json ? ModelsJson(models) : ModelsTable(models));
  return Exit::kDone;
}

}  // namespace lockstep::cli
