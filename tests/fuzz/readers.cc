// libFuzzer's way in. $FUZZ_READER names the reader.

#include "tests/fuzz/readers.h"

#include <fstream>
#include <map>

#include <absl/strings/str_split.h>

#include "rpc/s3/xml.h"

namespace lockstep::fuzz {
namespace {

const std::string& ReaderName() {
  static const std::string name = Environment("FUZZ_READER");
  return name;
}

absl::Status S3Answer(Bytes bytes) { return rpc::s3::Xml::Parse(bytes).status(); }

absl::Status Read(Bytes bytes) {
  static const std::map<std::string, absl::Status (*)(Bytes)> readers = {
      {"checkpoint", Checkpoint},
      {"cifar", Cifar},
      {"config", LanguageConfig},
      {"csv", Csv},
      {"idx", Idx},
      {"job", Job},
      {"numpy", Numpy},
      {"onnx", Onnx},
      {"parts", CheckpointParts},
      {"pictures", PackedImages},
      {"program", Program},
      {"records", Records},
      {"s3", S3Answer},
      {"safetensors", Safetensors},
      {"sweep", Sweep},
      {"table", ParsedTable},
      {"tar", Tar},
      {"tokens", Tokens},
      {"upload", Upload}};
  return readers.at(ReaderName())(bytes);
}

}  // namespace

const Path& Scratch() {
  static const TemporaryFolder folder = *TemporaryFolder::Create();
  return folder.path();
}

Path Written(const Path& name, Bytes bytes) {
  std::ofstream(Scratch() / name) << bytes;
  return Scratch() / name;
}

void WriteFolder(Bytes contents, const std::vector<const char*>& names) {
  const std::vector<Bytes> files = absl::StrSplit(contents, "\n\n");
  for (const Path& file : Entries(Scratch())) RemoveFile(file);
  for (size_t i = 0; i < std::min(files.size(), names.size()); ++i) Written(names[i], files[i]);
}

absl::StatusOr<job::JobFile> ParseJob(Bytes bytes) {
  return job::JobFile::Parse(bytes, "/job.yaml", {}, job::Paths::kElsewhere);
}

}  // namespace lockstep::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  // A seed that is refused would leave most of its reader untried.
  static const bool is_seed = !lockstep::Environment("FUZZ_SEEDS_ONLY").empty();
  const absl::Status status = lockstep::fuzz::Read({bytes, size});
  if (is_seed) ABSL_CHECK_OK(status);
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t room, unsigned seed) {
  if (lockstep::fuzz::ReaderName() != "program" || seed % 8 == 0)
    return LLVMFuzzerMutate(bytes, size, room);
  return lockstep::fuzz::MutateProgram({bytes, size}, seed).copy(bytes, room);
}
// NOLINTEND(readability-identifier-naming)
