#include "base/file_bytes.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/math.h"
#include "base/sha256.h"

namespace lockstep {
namespace {

// The kernel may map as much as this around the page that is read.
constexpr int64_t kFaultAround = 2 << 20;

// Dropping any other page would lose what it holds.
struct Mappings {
  static Mappings& OfProcess() {
    static auto* const mappings = new Mappings();
    return *mappings;
  }

  std::mutex mutex;
  // Their starts, by their ends.
  std::map<const char*, char*> starts;
};

}  // namespace

struct FileBytes::Held {
  ~Held() {
    if (mapped.empty()) return;
    const std::scoped_lock lock(Mappings::OfProcess().mutex);
    munmap(Mappings::OfProcess().starts.extract(mapped.data() + mapped.size()).mapped(),
           mapped.size());
  }

  std::string own;
  std::string_view mapped;
  std::once_flag hashed;
  std::string sha256;
};

FileBytes::FileBytes(std::string bytes) : held_(std::make_shared<Held>()) {
  view_ = held_->own = std::move(bytes);
}

absl::StatusOr<FileBytes> FileBytes::Map(const Path& path) {
  ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(path));
  const auto size = static_cast<size_t>(file.Stamp().bytes);
  FileBytes bytes;
  if (size == 0) return bytes;
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return ErrnoStatus("cannot map " + path.string());
  auto* start = static_cast<char*>(mapping);
  bytes.view_ = bytes.held_->mapped = {start, size};
  const std::scoped_lock lock(Mappings::OfProcess().mutex);
  Mappings::OfProcess().starts[start + size] = start;
  return bytes;
}

const std::string& FileBytes::sha256() const {
  std::call_once(held_->hashed, [&] {
    Sha256 hash;
    StreamBytes(view_, hash.Sink()).IgnoreError();
    held_->sha256 = hash.Finish();
  });
  return held_->sha256;
}

void ReleasePages(std::string_view bytes) {
  Mappings& mappings = Mappings::OfProcess();
  const std::scoped_lock lock(mappings.mutex);
  const auto found = mappings.starts.upper_bound(bytes.data());
  if (found == mappings.starts.end() || std::less<>()(bytes.data(), found->second)) return;
  const auto [end, start] = *found;
  const int64_t offset = bytes.data() - start;
  const int64_t first = offset / kFaultAround * kFaultAround;
  const int64_t last =
      std::min<int64_t>(RoundUp(offset + std::ssize(bytes), kFaultAround), end - start);
  madvise(start + first, last - first, MADV_DONTNEED);
}

absl::Status StreamBytes(std::string_view bytes, const ByteSink& sink) {
  constexpr size_t kPiece = 512 << 10;
  constexpr size_t kWindow = 8 * kPiece;
  for (size_t at = 0; at < bytes.size(); at += kWindow) {
    const std::string_view window = bytes.substr(at, kWindow);
    for (size_t i = 0; i < window.size(); i += kPiece)
      RETURN_IF_ERROR(sink(window.substr(i, kPiece)));
    ReleasePages(window);
  }
  return absl::OkStatus();
}

}  // namespace lockstep
