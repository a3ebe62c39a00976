#include "ops/core/host_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/cgroup.h"
#include "base/text.h"

namespace lockstep::ops {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;
uint64_t FloatMode() { return __builtin_ia32_stmxcsr(); }
void SetFloatMode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;
uint64_t FloatMode() { return __builtin_aarch64_get_fpcr64(); }
void SetFloatMode(uint64_t mode) { __builtin_aarch64_set_fpcr64(mode); }
#endif

class MappedBuffer : public Buffer {
 public:
  MappedBuffer(void* start, size_t bytes) : start_(start), bytes_(bytes) {}
  MappedBuffer(const MappedBuffer&) = delete;
  ~MappedBuffer() override { munmap(start_, bytes_); }

  Address address() const override { return Address(start_); }

 private:
  void* start_;
  size_t bytes_;
};

}  // namespace

int64_t HostBackend::available_bytes() const {
  int64_t available = std::numeric_limits<int64_t>::max();
  std::ifstream machine("/proc/meminfo");
  for (std::string word; machine >> word;) {
    if (int64_t kib = 0; word == "MemAvailable:" && machine >> kib) available = kib * 1024;
  }
  return std::min(available, CgroupLimits::Read().memory_bytes.value_or(available));
}

absl::StatusOr<std::unique_ptr<Buffer>> HostBackend::Allocate(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  // The kernel aligns a mapping to huge pages only when its size is a multiple of them.
  const size_t size = bytes > kHugePage / 2 ? RoundUp(bytes, kHugePage) : bytes + 1;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", FormatBytes(bytes)));
  }
  madvise(start, size, MADV_HUGEPAGE);
  return std::make_unique<MappedBuffer>(start, size);
}

absl::Status HostBackend::Upload(std::span<const std::byte> from, Address to) {
  std::ranges::copy(from, to.As<std::byte>());
  return absl::OkStatus();
}

absl::Status HostBackend::Copy(Address from, Address to, int64_t bytes) {
  std::copy_n(from.As<std::byte>(), bytes, to.As<std::byte>());
  return absl::OkStatus();
}

absl::Status HostBackend::Download(Address from, std::span<std::byte> to) {
  std::copy_n(from.As<std::byte>(), to.size(), to.data());
  return absl::OkStatus();
}

FlushDenormals::FlushDenormals() : saved_mode_(FloatMode()) {
  SetFloatMode(saved_mode_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() { SetFloatMode(saved_mode_); }

}  // namespace lockstep::ops
