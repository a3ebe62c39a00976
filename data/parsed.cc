#include "data/parsed.h"

#include <array>

#include "data/image/image_source.h"
#include "data/image/packed.h"
#include "data/parse/cache.h"
#include "data/table/table_set.h"
#include "data/targets.h"
#include "data/text/token_set.h"

namespace lockstep::data {
namespace {

using KnownClasses = std::optional<std::vector<std::string>>;

absl::StatusOr<Splits> OpenText(const v1::JobSpec& job, const KnownClasses& /*class_names*/,
                                const v1::Inputs* trained) {
  ASSIGN_OR_RETURN(Splits splits, OpenTokens(job.data()));
  const job::Task task = job::TaskOf(job);
  const v1::Tokens& manifest = splits.train_tokens->manifest();
  if (!job::LearnsTargets(task)) {
    // Its labels would be rows of targets, which no check holds against the model's classes.
    if (!manifest.targets().empty()) return DamagedCache(splits.train_tokens->folder());
    return splits;
  }
  splits.targets = std::make_shared<Targets>();
  if (manifest.classes().empty() && trained != nullptr) {
    *splits.targets = Targets::Unknown(task, *trained);
    return splits;
  }
  if (manifest.classes().empty()) return BadInput("has no targets");
  const Targets::Labels labels = {{manifest.targets().begin(), manifest.targets().end()},
                                  {manifest.classes().begin(), manifest.classes().end()},
                                  manifest.train_labels()};
  ASSIGN_OR_RETURN(*splits.targets, At(job.data().path(), Targets::Parse(task, labels, trained)));
  return splits;
}

constexpr auto kParsedKinds = std::to_array<ParsedKind>({
    {"tokens", TokensFolder, OpenText},
    {"table", TableFolder,
     [](const v1::JobSpec& job, const KnownClasses& /*class_names*/, const v1::Inputs* trained) {
       return OpenTable(job, trained);
     }},
    {"pictures", ImagesFolder,
     [](const v1::JobSpec& job, const KnownClasses& class_names, const v1::Inputs* trained) {
       return OpenImages(job, class_names, trained, Unwatched);
     }},
});

const google::protobuf::FieldDescriptor* FieldOf(const ParsedKind& kind) {
  return v1::DataSpec::descriptor()->FindFieldByName(kind.key);
}

}  // namespace

const ParsedKind* ParsedKind::Of(const v1::DataSpec& spec) {
  for (const ParsedKind& kind : kParsedKinds) {
    if (v1::DataSpec::GetReflection()->HasField(spec, FieldOf(kind))) return &kind;
  }
  return nullptr;
}

Path ParsedKind::FolderOf(const v1::DataSpec& spec) const {
  return in_cache(v1::DataSpec::GetReflection()->GetString(spec, FieldOf(*this)));
}

void ParsedKind::SetFolder(const Path& folder, v1::DataSpec& spec) const {
  v1::DataSpec::GetReflection()->SetString(&spec, FieldOf(*this),
                                           std::filesystem::absolute(folder).string());
}

}  // namespace lockstep::data
