#pragma once

#include "base/random.h"

// For results that must have the same bits on every machine, which the C library's need not.

namespace lockstep::portable {

// Of a positive number.
double Log(double x);
double Exp(double x);
// cos(pi * x), for x from 0 to 1.
double CosPi(double x);

// With mean 0 and variance 1.
double Normal(RandomStream& random);
// Beta(alpha, alpha).
double SymmetricBeta(double alpha, RandomStream& random);

}  // namespace lockstep::portable
