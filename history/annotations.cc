#include "history/annotations.h"

#include <algorithm>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

constexpr size_t kMaxTags = 32;
constexpr size_t kMaxTagBytes = 64;
// A coordinator goes through them under its lock.
constexpr int kMaxTagsInRequest = 1000;
constexpr int64_t kMaxNotesBytes = 16 << 10;

absl::Status CheckTag(const std::string& tag) {
  if (!tag.empty() && tag.size() <= kMaxTagBytes && Printable(tag) == tag &&
      absl::StripAsciiWhitespace(tag) == tag && !absl::StrContains(tag, ',')) {
    return absl::OkStatus();
  }
  return BadInput("tags: expected 1 to ", kMaxTagBytes,
                  " bytes of printable text, with no comma and no space at either end, but found ",
                  Quoted(tag));
}

absl::Status CheckNotes(const std::string& notes) {
  if (std::ssize(notes) > kMaxNotesBytes)
    return BadInput("notes: are over the limit of ", FormatBytes(kMaxNotesBytes));
  const std::string flat = absl::StrReplaceAll(notes, {{"\r\n", " "}, {"\n", " "}, {"\t", " "}});
  if (Printable(flat) == flat) return absl::OkStatus();
  return BadInput("notes: must be UTF-8, with no control characters but line ends and tabs");
}

}  // namespace

absl::Status Annotate(const v1::AnnotateJobRequest& request, v1::Job& job) {
  if (request.add_tags_size() + request.remove_tags_size() > kMaxTagsInRequest)
    return BadInput("tags: one request can add or remove at most ", kMaxTagsInRequest);
  std::vector<std::string> tags(job.tags().begin(), job.tags().end());
  for (const std::string& tag : request.remove_tags()) std::erase(tags, tag);
  for (const std::string& tag : request.add_tags()) {
    RETURN_IF_ERROR(CheckTag(tag));
    if (std::ranges::count(tags, tag) == 0) tags.push_back(tag);
    if (tags.size() > kMaxTags) return BadInput("tags: a job can have at most ", kMaxTags);
  }
  RETURN_IF_ERROR(CheckNotes(request.notes()));
  job.mutable_tags()->Assign(tags.begin(), tags.end());
  if (request.has_notes()) job.set_notes(absl::StrReplaceAll(request.notes(), {{"\r\n", "\n"}}));
  return absl::OkStatus();
}

absl::Status TakeTagsOfSpec(v1::Job& job) {
  v1::AnnotateJobRequest request;
  *request.mutable_add_tags() = job.spec().tags();
  return Annotate(request, job);
}

void CopyAnnotations(const v1::Job& from, v1::Job& to) {
  *to.mutable_tags() = from.tags();
  to.set_notes(from.notes());
  if (from.has_trial()) *to.mutable_trial() = from.trial();
}

std::string ShownState(const v1::Job& job) {
  return WasPruned(job) ? "PRUNED" : job::StateName(job.state());
}

}  // namespace lockstep::history
