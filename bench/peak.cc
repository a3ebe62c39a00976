// Prints the GFLOP/s of nothing but independent multiply-adds: in fp32, or in the inner loop of the
// products in bf16, on operands that stay in the first-level cache.
//
//   peak THREADS fp32|bf16|amx

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include <absl/strings/numbers.h>

#include "base/clock.h"
#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/instruction_set.h"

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

double GflopsOf(const ops::cpu::PairEngine& engine) {
  constexpr int64_t kDepth = 96;
  const int64_t rows = engine.amx ? engine.row_unit : 8 * engine.row_unit;
  struct alignas(64) {
    ops::cpu::Pair pairs[ops::cpu::kPairColumns * kDepth] = {};
    float sums[ops::cpu::kPairColumns * ops::cpu::kPairRows] = {};
  } memory;
  ops::cpu::PairProblem problem = {
      rows, engine.width, kDepth, memory.pairs, kDepth, memory.pairs, 0, memory.sums, engine.width};
  const Instant start = Now();
  int64_t rounds = 0;
  for (; rounds % 1024 != 0 || Seconds(Now() - start) < 0.3; ++rounds) engine.multiply(problem);
  return static_cast<double>(4 * kDepth * rows * engine.width * rounds) / Seconds(Now() - start) /
         1e9;
}

double GflopsIn(std::string_view kind) {
  if (kind == "fp32") return HWY_DYNAMIC_DISPATCH(Gflops)();
  return GflopsOf(kind == "amx" ? ops::cpu::PairEngine::Amx() : ops::cpu::PairEngine::Portable());
}

double TotalOf(int threads, std::string_view kind) {
  std::vector<double> rates(threads);
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (double& rate : rates) running.emplace_back([&] { rate = GflopsIn(kind); });
  running.clear();
  return std::reduce(rates.begin(), rates.end());
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &threads) || threads < 1 ||
      (argv[2] == std::string_view("amx") && !lockstep::ops::cpu::EnableAmx().ok())) {
    std::cerr << "usage: peak THREADS fp32|bf16|amx\n";
    return 1;
  }
  double best = 0;
  for (int round = 0; round < 5; ++round)
    best = std::max(best, lockstep::TotalOf(threads, argv[2]));
  std::cout << best << "\n";
}
#endif
