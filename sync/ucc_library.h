#pragma once

#include <ucc/api/ucc.h>

#include <string>

#include "base/status.h"

namespace lockstep::sync {

// UCC is opened on first use. Its UCX reads its settings, and takes over signals, as it loads, so
// it must come after ConfigureUcc, and stay out of processes that have no use for it.
struct UccLibrary {
  static absl::StatusOr<const UccLibrary*> Get();

  ucc_lib_h handle;
  decltype(&ucc_get_version_string) version;
  decltype(&ucc_status_string) describe;
  decltype(&ucc_context_config_read) read_context_config;
  decltype(&ucc_context_config_release) release_context_config;
  decltype(&ucc_context_create) create_context;
  decltype(&ucc_context_progress) progress;
  decltype(&ucc_team_create_post) start_team;
  decltype(&ucc_team_create_test) test_team;
  decltype(&ucc_collective_init) init_collective;
  decltype(&ucc_collective_post) post_collective;
  decltype(&ucc_collective_finalize) free_collective;
};

}  // namespace lockstep::sync
