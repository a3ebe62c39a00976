#pragma once

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// Its config.json, with model.dropout in place of each probability there.
inline v1::Transformer TransformerOf(const v1::ModelSpec& model) {
  v1::Transformer config = model.transformer();
  if (!model.has_dropout()) return config;
  config.set_embedding_dropout(model.dropout());
  config.set_hidden_dropout(model.dropout());
  config.set_attention_dropout(model.dropout());
  config.set_classifier_dropout(model.dropout());
  return config;
}

}  // namespace lockstep::job
