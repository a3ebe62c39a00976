#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

// What `evaluate`, `predict` and `models` find out, apart from how it is printed.

namespace lockstep::cli {

struct Prediction {
  std::string file;
  std::string name;
  double probability;
};

struct Mistake {
  Prediction prediction;
  std::string truth;
  double loss;
};

struct ClassReport {
  struct Class {
    std::string name;
    int64_t samples = 0;
    int64_t correct = 0;
  };

  std::vector<Class> classes;
  // By true class and predicted class. Zeros are left out.
  std::map<std::pair<int64_t, int64_t>, int64_t> confusion;
  // The worst first.
  std::vector<Mistake> mistakes;
};

struct ZooListing {
  std::string name;
  int64_t weights;
  std::string repository;
  bool cached;
};

}  // namespace lockstep::cli
