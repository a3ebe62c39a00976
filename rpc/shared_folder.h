#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/file.h"

// A private cluster's coordinator and workers keep their files in one folder, on the disk of the
// run's. Its processes pass artifacts as hard links, so that a checkpoint is written once and lies
// there once. Nobody may write to a file after passing it. Where a function here fails, the caller
// streams the file, which also finds out what is wrong. Thread-safe.
namespace lockstep::rpc {

// Tells a child process of the folder, which is the coordinator's --state.
inline constexpr char kSharedFolderVariable[] = "LOCKSTEP_PRIVATE_CLUSTER";

// Tells this process.
void UseSharedFolder(const Path& folder);
bool HasSharedFolder();

// For another folder whose files lockstep has made, such as a run's checkpoints. No other file is
// ever linked.
void AllowLinksFrom(const Path& folder);

// Returns the file's SHA-256.
std::optional<std::string> LinkAsArtifact(const Path& file, const std::function<bool()>& stop);

// Checks the hash. Outside the shared folder, the file is on disk before it has its name, and has
// the mode and the group of a new file there.
bool LinkToArtifact(const std::string& sha256, const Path& file, const std::function<bool()>& stop);

// Whether all of it has gone to the sink.
bool ReadSharedArtifact(const std::string& sha256, const std::function<bool()>& stop,
                        const ByteSink& sink);

}  // namespace lockstep::rpc
