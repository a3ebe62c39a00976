#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/v1/job.pb.h"
#include "lockstep/v1/sweep.pb.h"
#include "ops/core/tensor.h"

// What commands find out, apart from how it is printed.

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

struct VerifyReport {
  int64_t from_step = 0;
  // How many hashes were as recorded, and the last of those.
  int64_t hashes = 0;
  std::optional<int64_t> same_until;
  std::string state_hash;
  // The first that was not.
  std::optional<int64_t> differs_at;
  // Empty if that is not known.
  std::string tensor;
  // If the states were all as recorded, and this file of the folder is what differs.
  std::string file;
  std::string device;
  std::string inexact_because;
};

struct ReplayReport {
  struct Output {
    std::string layer;
    std::string name;
    bool backward;
    ops::Shape shape;
    double mean;
    double deviation;
    double lowest;
    double highest;
    // As a share.
    double zeros;
    int64_t not_finite;
  };

  struct Tensor {
    std::string name;
    // L2, after the step and of what the step added.
    double norm;
    double change;
  };

  int64_t step;
  int64_t from_step;
  std::string image;
  bool exact = false;
  double loss = 0;
  // After the step. Empty if they are not finite.
  std::string weights_sha256;
  std::string first_not_finite;
  std::vector<Output> outputs;
  std::vector<Tensor> tensors;
  // By shard.
  std::vector<std::vector<std::string>> samples;
};

struct TrialResult {
  v1::SweepTrial trial;
  // Empty if it has none.
  v1::Job job;
};

struct ZooListing {
  std::string name;
  int64_t weights;
  std::string repository;
  bool cached;
  // Of the images that it was designed for.
  int64_t side;
};

struct ModelListing {
  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;
    std::string role;
  };

  // Channels first.
  std::vector<int64_t> input;
  int64_t classes;
  int64_t weights;
  std::vector<Tensor> tensors;
  // In place of `input` and `classes`, for a model with its own loss.
  std::string fields;
};

}  // namespace lockstep::cli
