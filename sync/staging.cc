#include "sync/staging.h"

#include <sys/mman.h>

#include "base/text.h"

namespace lockstep::sync {
namespace {

void ReturnPages(std::span<float> floats) {
  if (!floats.empty()) madvise(floats.data(), floats.size_bytes(), MADV_DONTNEED);
}

}  // namespace

Inbox::~Inbox() { ReturnPages(floats_); }

absl::Status Inbox::Reserve(int64_t floats) {
  if (floats <= std::ssize(floats_)) return absl::OkStatus();
  // The kernel aligns a mapping to huge pages only when its size is a multiple of them.
  if (constexpr int64_t kHugePage = 512 << 10; floats > kHugePage / 2)
    floats = RoundUp(floats, kHugePage);
  void* start =
      mmap(nullptr, floats * 4, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError("cannot allocate " + FormatBytes(floats * 4));
  }
  madvise(start, floats * 4, MADV_HUGEPAGE);
  ReturnPages(std::exchange(floats_, std::span(static_cast<float*>(start), floats)));
  return absl::OkStatus();
}

absl::Status ReceiveBuffer::Reserve(int64_t floats) {
  if (device_ == nullptr) return inbox_.Reserve(floats);
  if (floats <= floats_) return absl::OkStatus();
  ASSIGN_OR_RETURN(buffer_, device_->Allocate(floats * 4));
  floats_ = floats;
  return absl::OkStatus();
}

void HostSums::Reset(ops::Backend& backend, std::span<const ops::Address> sums, int64_t floats) {
  backend_ = &backend;
  sums_ = sums;
  views_.clear();
  for (size_t i = 0; i < sums.size(); ++i) {
    if (!backend.reads_host_memory() && i == copies_.size()) copies_.emplace_back(floats);
    views_.push_back(backend.reads_host_memory() ? sums[i].As<float>() : copies_[i].data());
  }
}

absl::Status HostSums::Fetch(Range floats) {
  if (backend_->reads_host_memory()) return backend_->Finish();
  for (size_t i = 0; i < size(); ++i) {
    const std::span part(views_[i] + floats.begin, floats.size());
    RETURN_IF_ERROR(backend_->Download(sums_[i] + floats.begin * 4, std::as_writable_bytes(part)));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::sync
