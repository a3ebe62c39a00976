// Prints the fp32 GFLOP/s of nothing but independent multiply-adds.
//
//   peak THREADS

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include <absl/strings/numbers.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

double Gflops() {
  using Clock = std::chrono::steady_clock;
  const hn::ScalableTag<float> d;
  // Enough to hide the latency, and few enough to stay in registers.
  constexpr int kChains = HWY_REGISTERS >= 32 ? 24 : 12;
  constexpr int kRounds = 100'000'000;
  const Clock::time_point start = Clock::now();
  hn::Vec<decltype(d)> sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(d, i);
  const auto factor = hn::Set(d, 0.5F);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) hwy::PreventElision(hn::ReduceSum(d, sum));
  const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
  return 2.0 * kRounds * kChains * static_cast<double>(hn::Lanes(d)) / elapsed.count();
}

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
namespace {

HWY_EXPORT(Gflops);

double TotalOf(int threads) {
  std::vector<double> rates(threads);
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (double& rate : rates) running.emplace_back([&] { rate = HWY_DYNAMIC_DISPATCH(Gflops)(); });
  running.clear();
  return std::reduce(rates.begin(), rates.end());
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &threads) || threads < 1) {
    std::cerr << "usage: peak THREADS\n";
    return 1;
  }
  double best = 0;
  for (int round = 0; round < 5; ++round) best = std::max(best, lockstep::TotalOf(threads));
  std::cout << best << "\n";
}
#endif
