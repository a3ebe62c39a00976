#include "ops/cuda/emulator/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include <absl/strings/str_split.h>

#include "base/file.h"
#include "base/math.h"
#include "ops/core/host_backend.h"

namespace lockstep::emulator {
namespace {

constexpr int64_t kPage = 4096;
constexpr int64_t kHugePage = 2 << 20;
constexpr int kPinned = -1;

struct Allocation {
  char* pages;
  int64_t page_bytes;
  int64_t guard_bytes;
  int64_t bytes;
  int device;
};

std::map<const char*, Allocation> allocations;
Works submitted;
// NOLINTNEXTLINE(bugprone-random-generator-seed, bugprone-throwing-static-initialization)
std::minstd_rand scheduler_random(1);

bool Holds(const void* start, int64_t bytes, int device) {
  const auto* first = static_cast<const char*>(start);
  const auto next = allocations.upper_bound(first);
  if (next == allocations.begin()) return false;
  const auto& [begin, allocation] = *std::prev(next);
  return allocation.device == device && first + bytes <= begin + allocation.bytes;
}

void Protect(int access) {
  for (const auto& [start, it] : allocations) {
    if (it.device != kPinned) mprotect(it.pages, it.page_bytes, access);
  }
}

bool AreDone(const Works& works) {
  return std::ranges::all_of(works, [](const auto& work) { return work->done; });
}

// Until none of them can go on.
void RunWhatIsReady(Works left) {
  const bool newest_first = scheduler_random() % 2 == 0;
  while (true) {
    std::erase_if(left, [](const auto& work) { return work->done; });
    std::vector<Work*> ready;
    for (const auto& work : std::views::reverse(left)) {
      if (AreDone(work->after)) ready.push_back(work.get());
    }
    if (!newest_first) std::ranges::shuffle(ready, scheduler_random);
    if (std::ranges::none_of(ready, [](Work* work) { return work->done = work->run(); })) return;
  }
}

Works NeededFor(const Works& wanted) {
  std::set<std::shared_ptr<Work>> needed(wanted.begin(), wanted.end());
  for (const auto& work : std::views::reverse(submitted)) {
    if (needed.contains(work)) needed.insert(work->after.begin(), work->after.end());
  }
  Works works = submitted;
  std::erase_if(works, [&](const auto& work) { return !needed.contains(work); });
  return works;
}

std::vector<Gpu> ReadGpus() {
  const std::string given = Environment("LOCKSTEP_EMULATOR_GPUS");
  std::vector<Gpu> all;
  for (const std::string_view text :
       absl::StrSplit(given.empty() ? "90,90,90,75,80" : given.c_str(), ',')) {
    all.push_back(
        {static_cast<int>(all.size()), std::stoi(std::string(text)), text.ends_with("faulty")});
  }
  const char* choice = std::getenv("CUDA_VISIBLE_DEVICES");
  if (choice == nullptr) return all;
  std::vector<Gpu> visible;
  for (const std::string_view text : absl::StrSplit(choice, ',')) {
    size_t number = 0;
    if (!absl::SimpleAtoi(text, &number) || number >= all.size()) break;
    visible.push_back(all[number]);
  }
  return visible;
}

}  // namespace

std::unique_lock<std::recursive_mutex> Lock() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

void ReportViolation(std::string_view rule) {
  std::fprintf(stderr, "emulator: %s\n", std::string(rule).c_str());
}

const std::vector<Gpu>& Gpus() {
  static const std::vector<Gpu> gpus = ReadGpus();
  return gpus;
}

int& CurrentDevice() {
  thread_local int device = 0;
  return device;
}

void* Allocate(int64_t bytes, bool pinned) {
  if (!pinned && bytes > FreeBytes()) return nullptr;
  // Protect takes time for each page.
  const int64_t page = bytes < kHugePage ? kPage : kHugePage;
  const int64_t page_bytes = RoundUp(bytes, page);
  auto* pages = static_cast<char*>(
      mmap(nullptr, page_bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (page == kHugePage) madvise(pages, page_bytes, MADV_HUGEPAGE);
  char* start = pages + page_bytes - RoundUp(bytes, 256);
  // A few megabytes show what is read too soon, and the rest then takes no memory.
  std::memset(pages, 0xFF, std::min<int64_t>(page_bytes, start - pages + (4 << 20)));
  const int64_t open = pinned ? page_bytes : 0;
  mprotect(pages + open, page_bytes + page - open, PROT_NONE);
  allocations[start] = {pages, page_bytes, page, bytes, pinned ? kPinned : CurrentDevice()};
  return start;
}

bool Free(void* start, bool pinned) {
  const auto entry = allocations.extract(static_cast<char*>(start));
  if (!entry || (entry.mapped().device == kPinned) != pinned) return false;
  munmap(entry.mapped().pages, entry.mapped().page_bytes + entry.mapped().guard_bytes);
  return true;
}

int64_t FreeBytes() {
  int64_t free = kGpuBytes;
  for (const auto& [start, it] : allocations) free -= it.device == CurrentDevice() ? it.bytes : 0;
  return free;
}

bool OnDevice(const void* start, int64_t bytes, int alignment) {
  return reinterpret_cast<uintptr_t>(start) % alignment == 0 &&
         Holds(start, bytes, CurrentDevice());
}

bool IsPinned(const void* start, int64_t bytes) { return Holds(start, bytes, kPinned); }

void Submit(std::shared_ptr<Work> work) { submitted.push_back(std::move(work)); }

bool Advance(const Works& wanted) {
  if (AreDone(wanted)) return true;
  if (scheduler_random() % 4 == 0) return false;
  const ops::FlushDenormals flush;
  Protect(PROT_READ | PROT_WRITE);
  RunWhatIsReady(scheduler_random() % 2 == 0 ? submitted : NeededFor(wanted));
  Protect(PROT_NONE);
  std::erase_if(submitted, [](const auto& work) {
    if (work->done) *work = {.done = true};
    return work->done;
  });
  return AreDone(wanted);
}

Works Unfinished() {
  Works works = submitted;
  std::erase_if(works, [](const auto& work) { return work->device != CurrentDevice(); });
  return works;
}

void RunAll(const Works& graph) {
  for (const auto& work : graph) work->done = false;
  RunWhatIsReady(graph);
}

}  // namespace lockstep::emulator
