#include "sync/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "base/sha256.h"

namespace lockstep::sync {
namespace {

std::string NameFor(int64_t token) { return absl::StrCat("lockstep-", token); }

}  // namespace

absl::StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Create(int64_t bytes) {
  const int64_t token = std::stoll(UnguessableId().substr(0, 13), nullptr, 16);
  Descriptor file(memfd_create(NameFor(token).c_str(), MFD_CLOEXEC));
  if (file.get() < 0 || ftruncate(file.get(), bytes) != 0)
    return ErrnoStatus("cannot create shared memory");
  const Handle handle = {getpid(), file.get(), token};
  return Map(std::move(file), handle);
}

absl::StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Open(const Handle& handle) {
  const Path link = absl::StrCat("/proc/", handle.process, "/fd/", handle.descriptor);
  // In another namespace, those numbers may be some other process's file.
  std::error_code ignored;
  if (std::filesystem::read_symlink(link, ignored) !=
      absl::StrCat("/memfd:", NameFor(handle.token), " (deleted)")) {
    return absl::NotFoundError("another worker's memory is out of reach");
  }
  Descriptor file(open(link.c_str(), O_RDWR | O_CLOEXEC));
  if (file.get() < 0) return ErrnoStatus("cannot open shared memory");
  return Map(std::move(file), handle);
}

absl::StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Map(Descriptor file,
                                                                const Handle& handle) {
  const auto bytes = static_cast<size_t>(lseek(file.get(), 0, SEEK_END));
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return ErrnoStatus("cannot map shared memory");
  madvise(start, bytes, MADV_HUGEPAGE);
  madvise(start, bytes, MADV_DONTDUMP);
  std::unique_ptr<SharedMemory> memory(new SharedMemory());
  memory->file_ = std::move(file);
  memory->handle_ = handle;
  memory->start_ = start;
  memory->bytes_ = bytes;
  return memory;
}

SharedMemory::~SharedMemory() { munmap(start_, bytes_); }

}  // namespace lockstep::sync
