#include "data/text/tokenise.h"

#include <nlohmann/json.hpp>

#include "data/names.h"
#include "data/parse/cache.h"
#include "data/text/token_set.h"
#include "data/text/tokenizer.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

}  // namespace

absl::StatusOr<std::vector<Path>> ListTextFiles(const Path& path) {
  if (!Exists(path)) return BadInput(path.string(), ": does not exist");
  std::vector<Path> files = IsFolder(path) ? Entries(path) : std::vector{path};
  std::erase_if(files, [&](const Path& file) {
    return FormatOf(file).empty() || (file != path && (IsHidden(file) || IsFolder(file)));
  });
  if (files.empty()) {
    return BadInput(path.string(), IsFolder(path) ? ": holds no" : ": is not a",
                    " .txt, .jsonl, .json, .csv, .tsv or .parquet file");
  }
  return files;
}

absl::StatusOr<std::string> Tokenise(const v1::JobSpec& spec, const TokeniseOptions& options) {
  const Json settings = {{"do", "tokenise"},
                         {"task", spec.task()},
                         {"max_length", spec.data().max_length()},
                         {"vocabulary", spec.model().transformer().vocab_size()},
                         {"text", spec.data().text()},
                         {"targets", spec.data().target()},
                         {"eval_may_lack_labels", options.eval_may_lack_labels},
                         {"notes", options.notes},
                         {"text_column", options.text_column},
                         {"trained_classes", options.trained_classes},
                         {"labelled", options.labelled},
                         {"classes", options.classes},
                         {"fixed_classes", options.fixed_classes}};
  const auto inputs = [&](Sha256& hash) -> absl::Status {
    hash.Add(settings.dump(-1, ' ', true, Json::error_handler_t::replace));
    for (const char* name : kTokenizerFiles) {
      if (options.tokenizer.empty() || !Exists(options.tokenizer / name)) continue;
      RETURN_IF_ERROR(HashContents(options.tokenizer / name, hash.Add(name)));
    }
    for (const std::vector<Path>* split : {&options.train, &options.eval}) {
      hash.Add("\n");
      for (const Path& file : *split) RETURN_IF_ERROR(HashContents(file, hash));
    }
    return absl::OkStatus();
  };
  const auto write = [&](const Path& folder) -> absl::Status {
    ASSIGN_OR_RETURN(Tokenizer tokenizer, Tokenizer::Start(options.tokenizer));
    Json request = settings;
    request["folder"] = folder.string();
    for (const auto& [name, files] :
         {std::pair{"train", &options.train}, {"eval", &options.eval}}) {
      for (const Path& file : *files) request["files"][name].push_back(file.string());
    }
    return tokenizer.python().Ask(request, options.progress).status();
  };
  return ParseOnce(TokensFolder("any").parent_path(), options.train[0], inputs, write);
}

}  // namespace lockstep::data
