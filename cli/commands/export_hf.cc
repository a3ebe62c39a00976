// `lockstep export --hf`: a folder that transformers or PEFT loads.

#include <set>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/model/inference.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/text/tokenizer.h"
#include "job/recipe.h"
#include "job/task.h"
#include "model/lora.h"
#include "model/zoo/text/config.h"
#include "ops/cpu/backend.h"

namespace lockstep::cli {
namespace {

bool IsAdapter(const std::string& tensor) { return absl::StrContains(tensor, ".lora_"); }

absl::Status WriteTensors(const model::TensorSources& tensors, const Path& file) {
  return StreamFileAtomically(
      file, std::bind_front(model::WriteSafetensors, tensors, model::Metadata{{"format", "pt"}}));
}

// In several files with an index, as transformers saves a model above its max_shard_size.
absl::Status WriteShards(const model::TensorSources& tensors, int64_t most_bytes,
                         const Path& folder) {
  std::vector<model::TensorSources> shards(1);
  int64_t in_last = 0;
  int64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    if (in_last > 0 && in_last + BytesOf(tensor) > most_bytes) {
      shards.emplace_back();
      in_last = 0;
    }
    shards.back()[name] = tensor;
    in_last += BytesOf(tensor);
    total += BytesOf(tensor);
  }
  if (shards.size() == 1) return WriteTensors(tensors, folder / "model.safetensors");
  nlohmann::json index = {{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        absl::StrFormat("model-%05d-of-%05d.safetensors", i + 1, shards.size());
    RETURN_IF_ERROR(WriteTensors(shards[i], folder / file));
    for (const auto& [name, tensor] : shards[i]) index["weight_map"][name] = file;
  }
  return WriteFileAtomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

// transformers knows nothing of a standardised target, so the head takes its scale in.
absl::Status ScaleHead(const model::Program& program, const v1::Inputs& inputs,
                       const train::ModelState& state) {
  for (const model::StateTensor& tensor : program.tensors()) {
    const bool is_bias = tensor.name == program.head() + ".bias";
    if (!is_bias && tensor.name != program.head() + ".weight") continue;
    if (tensor.shape[0] != inputs.targets_size())
      return BadInput("--hf: the model's head does not fit its targets");
    ASSIGN_OR_RETURN(std::vector<float> values, model::ToTorch(tensor, state.reader()));
    const size_t row = values.size() / inputs.targets_size();
    for (size_t i = 0; i < values.size(); ++i) {
      const v1::Column& target = inputs.targets(static_cast<int>(i / row));
      values[i] = static_cast<float>(values[i] * target.std() + (is_bias ? target.mean() : 0));
    }
    RETURN_IF_ERROR(ImportTensor(tensor, {"F32", tensor.shape, model::ViewOf(values)},
                                 model::NonFinite::kAllow, state.writer()));
  }
  return absl::OkStatus();
}

absl::Status WriteWhole(const TrainedModel& trained, const model::Program& program,
                        model::TensorReader reader, int64_t max_shard_bytes, const Path& folder) {
  const v1::ModelSpec& spec = trained.spec().model();
  if (spec.has_lora()) reader = model::WithAdaptersMerged(spec.lora(), program.tensors(), reader);
  model::TensorSources tensors = SourcesOf(ExportedTensors(program, {}, reader));
  for (const model::StateTensor& tensor : program.tensors()) {
    if (tensor.in_base) tensors[tensor.name] = SourceOf(tensor, model::NonFinite::kRefuse, reader);
  }
  std::erase_if(tensors, [](const auto& entry) { return IsAdapter(entry.first); });
  RETURN_IF_ERROR(WriteShards(tensors, max_shard_bytes, folder));

  std::vector<std::string> classes = trained.class_names();
  classes.resize(std::min(std::ssize(classes), program.output_width()));
  while (std::ssize(classes) < program.output_width())
    classes.push_back(absl::StrCat(classes.size()));
  ASSIGN_OR_RETURN(const std::string source,
                   ReadFile(trained.language()->config, model::zoo::kMaxConfigBytes));
  ASSIGN_OR_RETURN(const std::string config,
                   model::zoo::ConfigAsTrained(source, trained.spec(), classes));
  return WriteFileAtomically(folder / "config.json", config);
}

absl::Status WriteAdapter(const v1::JobSpec& spec, const model::Program& program,
                          const model::TensorReader& reader, const Path& folder) {
  const model::TensorSources own = SourcesOf(ExportedTensors(program, {}, reader));
  model::TensorSources tensors;
  std::set<std::string> adapted;
  std::set<std::string> trained_whole;
  for (const auto& [name, tensor] : own) {
    tensors["base_model.model." + name] = tensor;
    if (IsAdapter(name)) {
      adapted.insert(name.substr(0, name.find(".lora_")));
    } else {
      trained_whole.insert(name.starts_with("bert.pooler.") ? "pooler"
                                                            : name.substr(0, name.find('.')));
    }
  }
  RETURN_IF_ERROR(WriteTensors(tensors, folder / "adapter_model.safetensors"));

  const v1::ModelSpec& model = spec.model();
  nlohmann::json config = {{"peft_type", "LORA"},
                           {"task_type", job::IsCausalLm(spec) ? "CAUSAL_LM" : "SEQ_CLS"},
                           {"r", model.lora().r()},
                           {"lora_alpha", model.lora().alpha()},
                           {"lora_dropout", model.lora().dropout()},
                           {"target_modules", adapted},
                           {"fan_in_fan_out", model.transformer().model_type() == "gpt2"}};
  if (!trained_whole.empty()) config["modules_to_save"] = trained_whole;
  const std::string& source = spec.model().pretrained();
  const size_t at = source.starts_with('/') ? std::string::npos : source.find('@');
  if (!source.empty()) config["base_model_name_or_path"] = source.substr(0, at);
  if (at != std::string::npos) config["revision"] = source.substr(at + 1);
  // With those, transformers would take the folder for a whole model.
  for (const char* name : {"config.json", "generation_config.json"}) RemoveFile(folder / name);
  return WriteFileAtomically(folder / "adapter_config.json", config.dump(2) + "\n");
}

}  // namespace

Result ExportForTransformers(const ModelOptions& options, const Path& folder, bool adapter,
                             int64_t max_shard_bytes) {
  if (Exists(folder) && (!IsFolder(folder) || !Entries(folder).empty()))
    return BadInput("--hf: will not write over ", folder.string());
  ASSIGN_OR_RETURN(TrainedModel trained, TrainedModel::Load(options));
  const LanguageFiles* files = trained.language();
  if (files == nullptr) return BadInput("--hf: is for language models; use --onnx");
  if (adapter && !trained.spec().model().has_lora())
    return BadInput("--adapter: the job has no model.lora");
  ASSIGN_OR_RETURN(const model::Program program, trained.AsTrained());
  const auto host = ops::cpu::NewBackend(1);
  ASSIGN_OR_RETURN(const auto state, LoadState(trained, program, *host));
  if (job::TaskOf(trained.spec()) == job::Task::kRegression) {
    ASSIGN_OR_RETURN(const v1::Inputs inputs, trained.Inputs());
    RETURN_IF_ERROR(ScaleHead(program, inputs, *state));
  }

  // It appears whole, or not at all.
  const Path target = RealPath(folder.has_filename() ? folder : folder.parent_path());
  RETURN_IF_ERROR(At("--hf", AsBadInput(CreateFolders(target.parent_path()))));
  ASSIGN_OR_RETURN(const auto staging,
                   At("--hf", TemporaryFolder::Create(target.parent_path() / ".lockstep-export-")));
  const Path pending = staging.path() / "model";
  RETURN_IF_ERROR(files->CopyTo(pending));
  ASSIGN_OR_RETURN(auto tokenizer, data::Tokenizer::Start(files->tokenizer));
  RETURN_IF_ERROR(tokenizer.Export(pending, trained.trained_on_chats().value_or(false)));
  if (adapter) {
    RETURN_IF_ERROR(
        At("--hf", WriteAdapter(trained.files().as_trained, program, state->reader(), pending)));
  } else {
    RETURN_IF_ERROR(
        At("--hf", WriteWhole(trained, program, state->reader(), max_shard_bytes, pending)));
  }
  RETURN_IF_ERROR(At("--hf", RenameDurably(pending, target)));
  Print(options.json ? FieldJson("hf", folder.string()) : "wrote " + Printable(folder.string()));
  return Exit::kDone;
}

}  // namespace lockstep::cli
