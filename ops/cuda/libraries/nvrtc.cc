#include "ops/cuda/libraries/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <optional>

#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>

#include "base/file.h"

namespace lockstep::ops::cuda {
namespace {

absl::Status Check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("NVRTC failed: ", nvrtcGetErrorString(result)));
}

absl::StatusOr<std::string> RunNvrtc(const KernelSource& source,
                                     const std::vector<const char*>& options) {
  std::vector<std::string> texts;
  std::vector<const char*> names;
  std::vector<const char*> headers;
  texts.reserve(source.headers.size());
  for (const auto& [name, text] : source.headers) {
    names.push_back(name.c_str());
    headers.push_back(texts.emplace_back(text).c_str());
  }
  nvrtcProgram program = nullptr;
  RETURN_IF_ERROR(
      Check(nvrtcCreateProgram(&program, source.text.c_str(), "fused.cu",
                               static_cast<int>(names.size()), headers.data(), names.data())));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const absl::Status status =
      Check(nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()));
  size_t size = 0;
  RETURN_IF_ERROR(
      Check((status.ok() ? nvrtcGetCUBINSize : nvrtcGetProgramLogSize)(program, &size)));
  std::string result(size, '\0');
  RETURN_IF_ERROR(
      Check((status.ok() ? nvrtcGetCUBIN : nvrtcGetProgramLog)(program, result.data())));
  if (status.ok()) return result;
  return absl::InternalError(
      absl::StrCat(status.message(), ": ",
                   std::string_view(result).substr(0, std::min<size_t>(size - 1, 2000))));
}

std::string ChecksumOf(std::string_view bytes) { return absl::StrCat(absl::ComputeCrc32c(bytes)); }

// A file holds all that the code was made from, the code's checksum, and the code.
std::optional<std::string> ReadCached(const Path& file, std::string_view key) {
  const absl::StatusOr<std::string> bytes = ReadFile(file, 64 << 20);
  if (!bytes.ok() || !bytes->starts_with(key) || bytes->size() < key.size() + 8)
    return std::nullopt;
  std::string cubin = bytes->substr(key.size() + 8);
  if (bytes->substr(key.size(), 8) != ChecksumOf(cubin)) return std::nullopt;
  return cubin;
}

}  // namespace

absl::StatusOr<std::string> CompileToCubin(const KernelSource& source, int capability) {
  const std::string architecture = absl::StrCat("--gpu-architecture=sm_", capability);
  // The arithmetic is that of tools/gpu_rules.bzl.
  const std::vector options = {
      architecture.c_str(), "--std=c++20", "--device-as-default-execution-space",
      "--fmad=false",       "--ftz=true",  "--prec-div=true",
      "--prec-sqrt=true"};
  const std::string key =
      absl::StrCat(NvrtcVersion(), absl::StrJoin(options, " "),
                   absl::StrJoin(source.headers, "\n", absl::PairFormatter("\n")), source.text);
  const Path file = CacheFolder() / "cuda" / ChecksumOf(key);
  if (std::optional<std::string> cached = ReadCached(file, key)) return *std::move(cached);
  ASSIGN_OR_RETURN(std::string cubin, RunNvrtc(source, options));
  // A cache that cannot be written costs only time.
  if (CreateFolders(file.parent_path()).ok())
    WriteFileAtomically(file, absl::StrCat(key, ChecksumOf(cubin), cubin)).IgnoreError();
  return cubin;
}

std::string NvrtcVersion() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  return absl::StrCat("NVRTC ", major, ".", minor);
}

}  // namespace lockstep::ops::cuda
