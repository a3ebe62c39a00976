#include "job/job_file.h"

#include "base/text.h"
#include "base/unicode.h"
#include "job/complete.h"

namespace lockstep::job {

absl::StatusOr<JobFile> JobFile::Load(const Path& path, const std::vector<std::string>& settings) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxBytes);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  return Parse(*bytes, path, settings);
}

absl::StatusOr<JobFile> JobFile::Parse(std::string_view bytes, const Path& path,
                                       const std::vector<std::string>& settings, Paths paths) {
  JobFile file;
  file.name_ = path.string();
  ASSIGN_OR_RETURN(const std::string text, At(file.name_, DecodeText(bytes)));
  RETURN_IF_ERROR(
      ReadMessage({text, file.name_, true, path.parent_path(), paths}, file.spec_, file.origins_));

  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      return BadInput("--set: expected key.path=value, but found ", Quoted(setting));
    }
    const Source value = {
        .text = std::string_view(setting).substr(equals + 1), .name = "--set", .paths = paths};
    RETURN_IF_ERROR(ReadInto(value, setting.substr(0, equals), file.spec_, file.origins_));
  }

  if (!file.spec_.has_name() && !path.stem().empty()) {
    file.spec_.set_name(Printable(path.stem().string().substr(0, 200)));
  }
  RETURN_IF_ERROR(file.Locate(Complete(file.spec_)));
  return file;
}

std::string JobFile::Locate(std::string_view message) const {
  const std::string_view path = message.substr(0, message.find(": "));
  const std::string_view top = path.substr(0, path.find('.'));
  if (v1::JobSpec::descriptor()->FindFieldByName(top) == nullptr) return std::string(message);
  return WithOrigin(message, origins_, name_);
}

absl::Status JobFile::Locate(const absl::Status& status) const {
  return status.ok() ? status : absl::Status(status.code(), Locate(status.message()));
}

}  // namespace lockstep::job
