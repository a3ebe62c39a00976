#include "coordinator/artifact_prefix.h"

#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "base/text.h"

namespace lockstep::coordinator {
namespace {

struct PrefixClaim {
  static absl::StatusOr<PrefixClaim> Parse(const std::string& text) {
    nlohmann::json note = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!note.is_object() || note["format_version"] != 1 || !note["coordinator"].is_string() ||
        !note["url"].is_string()) {
      return BadInput("is damaged, or from a later version of lockstep");
    }
    return PrefixClaim{note["coordinator"], note["url"]};
  }

  static absl::StatusOr<PrefixClaim> Read(const Path& file) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 1 << 20));
    return At(file.string(), Parse(text));
  }

  std::string Text() const {
    const nlohmann::json note = {
        {"format_version", 1}, {"coordinator", coordinator}, {"url", Printable(url)}};
    return note.dump() + "\n";
  }

  std::string coordinator;
  std::string url;
};

}  // namespace

absl::Status ClaimArtifactPrefix(const rpc::s3::Client& client, const S3Url& prefix,
                                 const Path& state) {
  const S3Url mark = prefix.Child("lockstep-artifacts.json");
  const Path file = state / kPrefixNote;
  PrefixClaim own = {UnguessableId()};
  if (Exists(file)) {
    ASSIGN_OR_RETURN(own, PrefixClaim::Read(file));
  }
  const absl::StatusOr<rpc::s3::Response> found = client.Get(mark);
  RETURN_IF_ERROR(absl::IsNotFound(found.status()) ? absl::OkStatus() : found.status());
  if (found.ok()) {
    ASSIGN_OR_RETURN(const PrefixClaim theirs,
                     At(mark.ToString(), PrefixClaim::Parse(found->body)));
    if (theirs.coordinator != own.coordinator) {
      return BadInput(prefix.ToString(), " holds another coordinator's artifacts; choose another ",
                      "prefix, or if that coordinator is gone, delete ", mark.ToString());
    }
  } else if (Exists(file)) {
    return BadInput(prefix.ToString(), " lacks the artifacts that this state keeps in ", own.url,
                    "; copy all of them there, or to do without them, delete ", file.string());
  }
  own.url = prefix.ToString();
  RETURN_IF_ERROR(found.ok() ? absl::OkStatus() : client.Put(mark, own.Text()).status());
  return WriteFileAtomically(file, own.Text());
}

absl::Status CheckHasNoArtifactPrefix(const Path& state) {
  const Path file = state / kPrefixNote;
  if (!Exists(file)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const PrefixClaim own, PrefixClaim::Read(file));
  return BadInput("is needed, since this state keeps its artifacts in ", own.url,
                  "; or copy them into ", (state / "artifacts").string(), ", and delete ",
                  file.string());
}

}  // namespace lockstep::coordinator
