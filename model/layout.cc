#include "model/layout.h"

#include <algorithm>
#include <ranges>

namespace lockstep::model {

Layout::Layout(int64_t offset, const Factors& factors) : offset_(offset) {
  for (const Factor& factor : factors) {
    if (factor.size == 1) continue;
    if (!factors_.empty() && factors_.back().stride == factor.size * factor.stride) {
      factors_.back() = {factors_.back().size * factor.size, factor.stride};
    } else {
      factors_.push_back(factor);
    }
  }
}

std::optional<std::vector<Layout::Factors>> Layout::ByAxis(const ops::Shape& shape) const {
  std::vector<Factors> axes;
  Factors left(factors_.rbegin(), factors_.rend());
  for (int64_t missing : shape) {
    Factors& own = axes.emplace_back();
    while (missing > 1) {
      // Only a shape whose count of elements has saturated outlasts the loops.
      if (left.empty()) return std::nullopt;
      Factor& next = left.back();
      const int64_t size = std::min(missing, next.size);
      if (std::max(missing, next.size) % size != 0) return std::nullopt;
      missing /= size;
      next.size /= size;
      own.push_back({size, next.size * next.stride});
      if (next.size == 1) left.pop_back();
    }
  }
  return axes;
}

bool Layout::IsPermutationOf(int64_t count) const {
  return ops::Iterations(Gathering()) == count &&
         std::ranges::all_of(factors_, [](const Factor& factor) { return factor.stride > 0; });
}

int64_t Layout::Period() const {
  if (factors_.empty()) return 1;
  int64_t inner = 1;
  for (const Factor& factor : factors_ | std::views::drop(1)) inner *= factor.size;
  return factors_[0].stride == inner ? inner : inner * factors_[0].size;
}

Layout Layout::Prefix(int64_t count) const {
  Factors factors = factors_;
  if (!factors.empty() && factors[0].stride == Period()) factors[0].size = count / Period();
  return {offset_, factors};
}

ops::Loops Layout::Gathering() const {
  ops::Loops loops;
  int64_t inner = 1;
  for (const auto [size, stride] : std::views::reverse(factors_)) {
    loops.insert(loops.begin(), {size, stride, inner});
    inner *= size;
  }
  return ops::Merged(loops);
}

}  // namespace lockstep::model
