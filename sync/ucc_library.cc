#include "sync/ucc_library.h"

#include <dlfcn.h>

namespace lockstep::sync {
namespace {

absl::StatusOr<UccLibrary> Open() {
  void* file = dlopen("libucc.so.1", RTLD_NOW | RTLD_GLOBAL);
  bool complete = file != nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    if (complete) function = reinterpret_cast<Function>(dlsym(file, name));
    complete = complete && function != nullptr;
  };
  UccLibrary ucc{};
  decltype(&ucc_lib_config_read) read_config = nullptr;
  decltype(&ucc_lib_config_release) release_config = nullptr;
  decltype(&ucc_init_version) init = nullptr;
  find(read_config, "ucc_lib_config_read");
  find(release_config, "ucc_lib_config_release");
  find(init, "ucc_init_version");
  find(ucc.version, "ucc_get_version_string");
  find(ucc.describe, "ucc_status_string");
  find(ucc.read_context_config, "ucc_context_config_read");
  find(ucc.release_context_config, "ucc_context_config_release");
  find(ucc.create_context, "ucc_context_create");
  find(ucc.progress, "ucc_context_progress");
  find(ucc.start_team, "ucc_team_create_post");
  find(ucc.test_team, "ucc_team_create_test");
  find(ucc.init_collective, "ucc_collective_init");
  find(ucc.post_collective, "ucc_collective_post");
  find(ucc.free_collective, "ucc_collective_finalize");
  if (!complete) return absl::FailedPreconditionError(absl::StrCat("cannot load UCC: ", dlerror()));

  ucc_lib_config_h config = nullptr;
  ucc_status_t status = read_config(nullptr, nullptr, &config);
  if (status == UCC_OK) {
    const ucc_lib_params_t parameters = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCC_THREAD_MULTIPLE};
    status = init(UCC_API_MAJOR, UCC_API_MINOR, &parameters, config, &ucc.handle);
    release_config(config);
  }
  if (status == UCC_OK) return ucc;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot start UCC: ", ucc.describe(status), "; check the UCC_ variables"));
}

}  // namespace

absl::StatusOr<const UccLibrary*> UccLibrary::Get() {
  static const absl::StatusOr<UccLibrary> library = Open();
  RETURN_IF_ERROR(library.status());
  return &*library;
}

}  // namespace lockstep::sync
