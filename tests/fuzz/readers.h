#pragma once

#include <string_view>

#include "base/file.h"
#include "job/job_file.h"

// The readers of users' files, as functions of some bytes. An error is a fine answer to any input;
// a crash, a hang or a huge allocation is not.
namespace lockstep::fuzz {

using Bytes = std::string_view;

const Path& Scratch();
Path Written(const Path& name, Bytes bytes);
// Makes these the only files of Scratch(). Their contents have two newlines between them.
void WriteFolder(Bytes contents, const std::vector<const char*>& names);
absl::StatusOr<job::JobFile> ParseJob(Bytes bytes);

// data_readers.cc
absl::Status Cifar(Bytes bytes);
absl::Status Csv(Bytes bytes);
absl::Status Idx(Bytes bytes);
absl::Status Numpy(Bytes bytes);
absl::Status PackedImages(Bytes bytes);
absl::Status ParsedTable(Bytes bytes);
absl::Status Tar(Bytes bytes);
absl::Status Upload(Bytes bytes);

// job_readers.cc
absl::Status Checkpoint(Bytes bytes);
absl::Status CheckpointParts(Bytes bytes);
absl::Status Job(Bytes bytes);
absl::Status LanguageConfig(Bytes bytes);
absl::Status Onnx(Bytes bytes);
absl::Status Safetensors(Bytes bytes);
absl::Status Sweep(Bytes bytes);

// training_readers.cc, which also train on what they have read.
absl::Status Program(Bytes bytes);
absl::Status Records(Bytes bytes);
absl::Status Tokens(Bytes bytes);

// One change to a serialised CapturedProgram that leaves it well formed.
std::string MutateProgram(Bytes bytes, unsigned seed);

}  // namespace lockstep::fuzz
