#include "ops/optim/flat_buffer.h"

#include "ops/core/formats.h"

namespace lockstep::ops {
namespace {

absl::Status Pack(Backend& backend, std::span<const float> from, DType dtype, Address to) {
  if (!IsNarrow(dtype)) return backend.Upload(std::as_bytes(from), to);
  std::vector<std::byte> bytes(StorageBytes(dtype, std::ssize(from)));
  Narrow(from, {bytes.data(), dtype});
  return backend.Upload(bytes, to);
}

absl::Status Unpack(Backend& backend, Address from, DType dtype, std::span<float> to) {
  if (!IsNarrow(dtype)) return backend.Download(from, std::as_writable_bytes(to));
  std::vector<std::byte> bytes(StorageBytes(dtype, std::ssize(to)));
  RETURN_IF_ERROR(backend.Download(from, bytes));
  Widen({bytes.data(), dtype}, to);
  return absl::OkStatus();
}

}  // namespace

std::vector<FlatLayout::Section> FlatLayout::Sections(Range floats) const {
  if (packed.size() == 0) return {{floats, DType::kF32}};
  std::vector<Section> sections = {{Overlap(floats, {0, packed.begin}), DType::kF32},
                                   {Overlap(floats, packed), dtype},
                                   {Overlap(floats, {packed.end, size}), DType::kF32}};
  std::erase_if(sections, [](const Section& section) { return section.floats.size() == 0; });
  return sections;
}

int64_t FlatLayout::OffsetOf(int64_t index) const {
  if (index <= packed.begin) return 4 * index;
  if (index < packed.end) return 4 * packed.begin + StorageBytes(dtype, index - packed.begin);
  return 4 * (index - packed.size()) + RoundUp(StorageBytes(dtype, packed.size()), kAlignment);
}

int64_t FlatLayout::CopyOffsetOf(int64_t index) const {
  return RoundUp(OffsetOf(size), kAlignment) +
         StorageBytes(DType::kScaledE4M3, index - packed.begin);
}

absl::Status FlatBuffer::Read(Backend& backend, int64_t begin, std::span<float> to) const {
  for (const auto [floats, dtype] : layout.Sections({begin, begin + std::ssize(to)})) {
    RETURN_IF_ERROR(
        Unpack(backend, At(floats.begin), dtype, to.subspan(floats.begin - begin, floats.size())));
  }
  return absl::OkStatus();
}

absl::Status FlatBuffer::Write(Backend& backend, int64_t begin, std::span<const float> from) const {
  for (const auto [floats, dtype] : layout.Sections({begin, begin + std::ssize(from)})) {
    const std::span part = from.subspan(floats.begin - begin, floats.size());
    RETURN_IF_ERROR(Pack(backend, part, dtype, At(floats.begin)));
    if (!layout.has_copy || !IsNarrow(dtype)) continue;
    // From what was stored, as an update would make it.
    std::vector<float> stored(part.size());
    RETURN_IF_ERROR(Unpack(backend, At(floats.begin), dtype, stored));
    RETURN_IF_ERROR(
        Pack(backend, stored, DType::kScaledE4M3, start + layout.CopyOffsetOf(floats.begin)));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> FlatBuffer::IsFinite(Backend& backend) const {
  constexpr int64_t kAtOnce = 1 << 18;
  std::vector<float> values;
  for (int64_t begin = 0; begin < layout.size; begin += kAtOnce) {
    values.resize(std::min(kAtOnce, layout.size - begin));
    RETURN_IF_ERROR(Read(backend, begin, values));
    if (LargestMagnitude(values) >= Magnitude(INFINITY)) return false;
  }
  return true;
}

FlatLayout StateLayout(const Update& update) {
  return {update.segments.size(), update.segments.packed_range(), update.rule.packing.weights};
}

FlatLayout MomentLayout(const Update& update, int moment) {
  return {update.segments.parameters, update.segments.packed_range(),
          update.rule.packing.moments[moment]};
}

int64_t MomentBytes(const Update& update) {
  int64_t bytes = 0;
  for (int i = 0; i < update.rule.moments(); ++i) bytes += MomentLayout(update, i).bytes();
  return bytes;
}

FlatLayout ContributionLayout(const StateSegments& segments) {
  return {segments.size(), segments.packed_range(), DType::kScaledE4M3};
}

}  // namespace lockstep::ops
