#include "base/portable_math.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep::portable {
namespace {

// Never 0 or 1.
double OpenUniform(RandomStream& random) { return (random.Bits() + 0.5) * 0x1p-32; }

// The logarithm of a Gamma(alpha) number, by Marsaglia and Tsang's method.
double LogGamma(double alpha, RandomStream& random) {
  const double d = alpha + 1 - 1.0 / 3;
  while (true) {
    const double x = Normal(random);
    const double root = 1 + x / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v > 0 && Log(OpenUniform(random)) < x * x / 2 + d - d * v + d * Log(v)) {
      return Log(d * v) + Log(OpenUniform(random)) / alpha;
    }
  }
}

}  // namespace

double Log(double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  const double t = (fraction - 1) / (fraction + 1);
  double series = 0;
#pragma GCC unroll 10
  for (int k = 19; k > 0; k -= 2) series = series * (t * t) + 1.0 / k;
  return 2 * t * series + exponent * std::numbers::ln2;
}

double Exp(double x) {
  x = std::clamp(x, -800.0, 800.0);
  const double halvings = std::floor(x / std::numbers::ln2 + 0.5);
  const double rest = x - halvings * std::numbers::ln2;
  double series = 1;
  for (int k = 15; k > 0; --k) series = 1 + series * rest / k;
  return std::ldexp(series, static_cast<int>(halvings));
}

double CosPi(double x) {
  const double angle = (0.5 - x) * std::numbers::pi;
  double series = 1;
  for (int k = 24; k > 0; k -= 2) series = 1 - series * angle * angle / (k * (k + 1));
  return std::clamp(angle * series, -1.0, 1.0);
}

double Normal(RandomStream& random) {
  while (true) {
    const double u = 2 * OpenUniform(random) - 1;
    const double v = 2 * OpenUniform(random) - 1;
    if (const double s = u * u + v * v; s < 1) return u * std::sqrt(-2 * Log(s) / s);
  }
}

double SymmetricBeta(double alpha, RandomStream& random) {
  const double first = LogGamma(alpha, random);
  return 1 / (1 + Exp(LogGamma(alpha, random) - first));
}

}  // namespace lockstep::portable
