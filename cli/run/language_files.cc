#include "cli/run/language_files.h"

#include <algorithm>

#include "cli/output/terminal.h"
#include "cli/run/pretrained.h"
#include "cli/s3/inputs.h"
#include "data/fetch/hub.h"
#include "data/text/token_set.h"
#include "data/text/tokenizer.h"
#include "job/complete.h"
#include "job/shard_size.h"
#include "model/tasks/text.h"
#include "model/zoo/text/config.h"
#include "model/zoo/text/transformer.h"

namespace lockstep::cli {
namespace {

constexpr char kConfigFile[] = "config.json";
constexpr int64_t kUsualMaxLength = 1024;

bool HasTokenizer(const Path& folder) {
  return Exists(folder / "tokenizer.json") || Exists(folder / "vocab.txt");
}

// Writes the exact source in place of the name.
absl::StatusOr<Path> Fetch(std::string& name) {
  ProgressDisplay display;
  ASSIGN_OR_RETURN(const data::ModelFolder found,
                   data::FetchModelFolder(name, data::kTokenizerFiles, false, ShownOn(display)));
  name = found.source;
  return found.folder;
}

absl::StatusOr<Path> FindTokenizer(v1::ModelSpec& model, const Path& config) {
  if (model.tokenizer() == "bytes") return Path();
  Path folder = config.parent_path();
  if (model.has_tokenizer()) {
    ASSIGN_OR_RETURN(folder, At("model.tokenizer", Fetch(*model.mutable_tokenizer())));
  }
  if (HasTokenizer(folder)) return folder;
  if (!model.has_tokenizer() && !model.has_pretrained() && !model.has_weights()) return Path();
  return BadInput("model.tokenizer: ", folder.string(),
                  " has no tokenizer.json; name a repository or a folder that has one");
}

}  // namespace

absl::StatusOr<LanguageFiles> LanguageFiles::Of(v1::JobSpec& spec, const Path& run) {
  v1::ModelSpec& model = *spec.mutable_model();
  const Path kept = run / kLanguageFolder;
  const bool is_kept = model.has_transformer() && !run.empty() && Exists(kept / kConfigFile);
  const std::string field = model.has_pretrained() ? "model.pretrained" : "model.config";
  LanguageFiles files = {model.config()};
  if (is_kept) {
    files = {kept / kConfigFile, HasTokenizer(kept) ? kept : Path()};
  } else if (model.has_pretrained()) {
    ASSIGN_OR_RETURN(const Path folder, At(field, Fetch(*model.mutable_pretrained())));
    files.config = folder / kConfigFile;
  } else if (!model.has_config()) {
    return BadInput("model.config: is needed beside model.weights; a run's folder has it in ",
                    kLanguageFolder, "/");
  } else {
    ASSIGN_OR_RETURN(files.config, At(field, LocalFileOrFolder(model.config())));
    if (IsFolder(files.config)) files.config /= kConfigFile;
  }
  const absl::StatusOr<std::string> json = ReadFile(files.config, model::zoo::kMaxConfigBytes);
  RETURN_IF_ERROR(At(field, AsBadInput(json.status())));
  ASSIGN_OR_RETURN(model::zoo::Config config,
                   At(field + ": " + files.config.string(), model::zoo::ReadConfig(*json)));
  files.classes = std::move(config.classes);
  if (!is_kept) {
    *model.mutable_transformer() = config.transformer;
    ASSIGN_OR_RETURN(files.tokenizer, FindTokenizer(model, files.config));
  }
  if (!spec.data().has_max_length()) {
    spec.mutable_data()->set_max_length(static_cast<int32_t>(
        std::min(kUsualMaxLength, model::zoo::ContextOf(model.transformer()))));
  }
  RETURN_IF_ERROR(job::Complete(spec));
  RETURN_IF_ERROR(model::CheckTextTask(spec));
  return files;
}

absl::Status LanguageFiles::CopyTo(const Path& folder) const {
  if (RealPath(config.parent_path()) == RealPath(folder)) return absl::OkStatus();
  RETURN_IF_ERROR(CreateFolders(folder));
  // The configuration comes last, and marks a copy as whole.
  RemoveFile(folder / kConfigFile);
  for (const std::string name : data::kTokenizerFiles) {
    const Path source = name == kConfigFile ? config
                        : tokenizer.empty() ? Path()
                                            : tokenizer / name;
    if (!Exists(source)) {
      RemoveFile(folder / name);
      continue;
    }
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(source, 256 << 20));
    RETURN_IF_ERROR(WriteFileAtomically(folder / name, bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<data::TokeniseOptions> LanguageFiles::OptionsFor(const v1::JobSpec& spec) const {
  data::TokeniseOptions options = {.tokenizer = tokenizer, .classes = classes};
  const auto list = [](const std::string& path) -> absl::StatusOr<std::vector<Path>> {
    ASSIGN_OR_RETURN(const Path local, LocalFileOrFolder(path));
    return data::ListTextFiles(local);
  };
  ASSIGN_OR_RETURN(options.train, At("data.path", list(spec.data().path())));
  if (!spec.data().has_eval_path()) return options;
  ASSIGN_OR_RETURN(options.eval, At("data.eval_path", list(spec.data().eval_path())));
  return options;
}

absl::Status Tokenise(job::JobFile& file, data::TokeniseOptions options) {
  v1::JobSpec& spec = file.mutable_spec();
  ProgressDisplay display;
  options.progress = [&](double done) {
    display.Status("tokenising", done, absl::StrCat(static_cast<int>(100 * done), "%"));
  };
  ASSIGN_OR_RETURN(const std::string name, At("data", data::Tokenise(spec, options)));
  spec.mutable_data()->set_tokens(name);
  if (file.Gives("shard_size")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const data::Splits splits, At("data", data::OpenTokens(spec.data())));
  const data::TokenSet& tokens = *splits.train_tokens;
  spec.set_shard_size(job::TextShardSize(spec, tokens.mean_length(), tokens.longest()));
  return job::Complete(spec);
}

}  // namespace lockstep::cli
