#include "base/portable_math.h"

#include <cmath>
#include <numbers>

#include "base/testing.h"

namespace lockstep::portable {
namespace {

TEST(PortableMath, AgreesWithTheLibrary) {
  for (const double x : RandomFloats(1000, 1, 0, 1)) {
    EXPECT_NEAR(Log(x * 1e3 + 1e-9), std::log(x * 1e3 + 1e-9), 1e-14);
    EXPECT_NEAR(Exp(40 * x - 20) / std::exp(40 * x - 20), 1, 1e-14);
    EXPECT_NEAR(CosPi(x), std::cos(std::numbers::pi * x), 1e-15);
  }
}

TEST(PortableMath, DrawsWithTheRightMoments) {
  constexpr int kDraws = 100'000;
  RandomStream random(1, 0);
  const auto expect_moments = [&](auto draw, double mean, double variance) {
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < kDraws; ++i) {
      const double offset = draw() - mean;
      sum += offset;
      squares += offset * offset;
    }
    EXPECT_NEAR(sum / kDraws, 0, 0.015 * std::sqrt(variance));
    EXPECT_NEAR(squares / kDraws / variance, 1, 0.02);
  };
  expect_moments([&] { return Normal(random); }, 0, 1);
  for (const double alpha : {1e-4, 0.2, 1.0, 8.0}) {
    expect_moments([&] { return SymmetricBeta(alpha, random); }, 0.5, 1 / (8 * alpha + 4));
  }
}

}  // namespace
}  // namespace lockstep::portable
