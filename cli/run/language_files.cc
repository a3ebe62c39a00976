#include "cli/run/language_files.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cli/output/terminal.h"
#include "cli/run/pretrained.h"
#include "cli/s3/inputs.h"
#include "data/fetch/hub.h"
#include "data/text/text_splits.h"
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

// A folder does not train on the files in it that are named for evaluation, unless it has no
// others.
void DropEvalFiles(const v1::DataSpec& spec, data::TokeniseOptions& options) {
  std::set<Path> evaluated;
  for (const Path& file : options.eval) evaluated.insert(RealPath(file));
  const auto is_evaluated = [&](const Path& file) {
    // A file in S3 and its folder have separate copies here.
    return evaluated.contains(RealPath(file)) ||
           Path(spec.path()) / file.filename() == Path(spec.eval_path());
  };
  if (!std::ranges::all_of(options.train, is_evaluated)) std::erase_if(options.train, is_evaluated);
}

void NoteUnusedFiles(const std::vector<Path>& files, data::TokeniseOptions& options) {
  std::set<Path> used;
  for (const Path& file : options.train) used.insert(RealPath(file));
  for (const Path& file : options.eval) used.insert(RealPath(file));
  std::vector<std::string> unused;
  for (const Path& file : files) {
    if (used.insert(RealPath(file)).second) unused.push_back(file.filename().string());
  }
  if (unused.empty()) return;
  options.notes.push_back(absl::StrCat("left out ", Count(std::ssize(unused), "file"),
                                       " of no split that is used: ", Printable(FirstFew(unused))));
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
  ASSIGN_OR_RETURN(std::vector<Path> files, At("data.path", list(spec.data().path())));
  const data::TextSplits own = data::TextSplits::Of(files);
  options.train = own.train;
  if (spec.data().has_eval_path()) {
    ASSIGN_OR_RETURN(const std::vector<Path> given,
                     At("data.eval_path", list(spec.data().eval_path())));
    const data::TextSplits splits = data::TextSplits::Of(given);
    options.eval = splits.eval.empty() ? splits.train : splits.eval;
    DropEvalFiles(spec.data(), options);
    files.insert(files.end(), given.begin(), given.end());
  } else if (!own.eval.empty()) {
    options.eval = own.eval;
    options.eval_may_lack_labels = own.eval_is_test;
  }
  NoteUnusedFiles(files, options);
  return options;
}

void ReadAsTrained(const v1::Inputs* trained, data::TokeniseOptions& options) {
  if (trained == nullptr) return;
  options.text_column = trained->text_column();
  options.trained_classes.assign(trained->classes().begin(), trained->classes().end());
}

void ReadAsResumed(const v1::Manifest* resumed, data::TokeniseOptions& options) {
  // A header that was found once is found again, and the cache then has the tokens.
  if (resumed != nullptr && resumed->inputs().text_column().empty())
    ReadAsTrained(&resumed->inputs(), options);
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
