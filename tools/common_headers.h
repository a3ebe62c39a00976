// Precompiled and put before each source, which saves several seconds a file. Sources should still
// include what they use.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <thread>
#include <variant>

#include <absl/log/absl_check.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

// Its templates are instantiated again in each source that has them, which takes a second.
#ifdef LOCKSTEP_USES_PROTOBUF
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/generated_message_bases.h>
#include <google/protobuf/map_field.h>
#endif
