#include "sync/ucc.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include "base/process.h"
#include "sync/exchange.h"
#include "sync/staging.h"
#include "sync/ucc_library.h"

namespace lockstep::sync {
namespace {

constexpr char kTransports[] = "UCX_TLS";
// Without cross-memory attach, which is no quicker, and needs permissions that containers withhold.
constexpr char kSharedMemoryAndNetwork[] = "^cma,knem,xpmem";
constexpr char kSharedMemory[] = "posix,sysv,self";
constexpr char kNetwork[] = "^sm";

constexpr char kAdvice[] = "; check the workers' --interface, --ports and UCX_ variables";

bool user_chose_transports = false;

// Counts and displacements, which UCC reads until an operation is done.
struct Layout {
  ucc_coll_buffer_info_v_t Describe(const float* values, std::span<const Range> ranges) {
    counts.clear();
    displacements.clear();
    for (const Range range : ranges) {
      counts.push_back(range.size());
      displacements.push_back(range.begin);
    }
    return {const_cast<float*>(values), counts.data(), displacements.data(), UCC_DT_FLOAT32,
            UCC_MEMORY_TYPE_HOST};
  }

  std::vector<ucc_count_t> counts;
  std::vector<ucc_aint_t> displacements;
};

ucc_coll_buffer_info_t Describe(std::span<float> values) {
  return {values.data(), values.size(), UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST};
}

class UccGroup : public ops::Collectives {
 public:
  UccGroup(const UccLibrary& ucc, std::unique_ptr<Rendezvous> rendezvous,
           RendezvousInfo rendezvous_info)
      : ucc_(ucc), rendezvous_(std::move(rendezvous)), me_(std::move(rendezvous_info)) {}

  absl::Status Connect() {
    ASSIGN_OR_RETURN(const char* transports, ChooseTransports());
    RETURN_IF_ERROR(CreateContext(transports));
    RETURN_IF_ERROR(CreateTeam());
    // UCX connects a pair when it first talks, and a pair that cannot should say so now.
    const std::vector<Range> parts = PartsOfNeighbours(1);
    const std::vector<float> zeros(size());
    Inbox inbox;
    RETURN_IF_ERROR(inbox.Reserve(size()));
    RETURN_IF_ERROR(StartAllToAll(zeros.data(), parts, inbox.data(), parts));
    RETURN_IF_ERROR(Wait());
    RETURN_IF_ERROR(CheckLargeMessage());
    connected_ = true;
    return absl::OkStatus();
  }

  int rank() const override { return me_.rank; }
  int size() const override { return me_.size; }
  std::string transport() const override { return "ucc (" + medium_ + ")"; }
  bool uses_network() const override { return uses_network_; }

  absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                             std::span<const Range> received) override {
    return Start({.coll_type = UCC_COLL_TYPE_ALLTOALLV,
                  .src = {.info_v = sent_.Describe(from, sent)},
                  .dst = {.info_v = received_.Describe(to, received)}});
  }

  absl::Status StartBroadcast(std::span<float> values, int root) override {
    return Start({.coll_type = UCC_COLL_TYPE_BCAST,
                  .src = {.info = Describe(values)},
                  .root = static_cast<uint64_t>(root)});
  }

  absl::Status StartSum(std::span<float> values) override {
    return Start({.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                  .src = {.info = Describe(values)},
                  .dst = {.info = Describe(values)},
                  .op = UCC_OP_SUM,
                  .flags = UCC_COLL_ARGS_FLAG_IN_PLACE});
  }

  absl::StatusOr<bool> Poll() override {
    RETURN_IF_ERROR(Check(ucc_.progress(context_)));
    if (request_ == nullptr) return true;
    const ucc_status_t status = ucc_collective_test(request_);
    RETURN_IF_ERROR(Check(status));
    if (status == UCC_OK) {
      RETURN_IF_ERROR(Check(ucc_.free_collective(std::exchange(request_, nullptr))));
      return true;
    }
    RETURN_IF_ERROR(CheckWorthWaiting());
    return false;
  }

 private:
  absl::Status Check(ucc_status_t status) const {
    if (status >= 0) return absl::OkStatus();
    return absl::AbortedError(
        absl::StrCat(transport(), " failed: ", ucc_.describe(status), connected_ ? "" : kAdvice));
  }

  // Some UCX settings change bytes without a word, which must not pass for training.
  absl::Status CheckLargeMessage() {
    constexpr int64_t kFloats = 100'000;
    std::vector<float> pattern(kFloats);
    std::iota(pattern.begin(), pattern.end(), 1);
    std::vector<Range> sent(size());
    std::vector<Range> received(size());
    sent[(rank() + 1) % size()] = received[(rank() + size() - 1) % size()] = {0, kFloats};
    Inbox inbox;
    RETURN_IF_ERROR(inbox.Reserve(kFloats));
    RETURN_IF_ERROR(StartAllToAll(pattern.data(), sent, inbox.data(), received));
    RETURN_IF_ERROR(Wait());
    if (std::ranges::equal(pattern, inbox.part({0, kFloats}))) return absl::OkStatus();
    return absl::DataLossError(transport() + " garbles messages; check the UCX_ variables");
  }

  absl::Status CheckWorthWaiting() {
    RETURN_IF_ERROR(wait_.Check());
    if (connected_ || !wait_.IsOverdue()) return absl::OkStatus();
    return absl::AbortedError(
        absl::StrCat("the workers met by gRPC, but not by ", transport(), kAdvice));
  }

  absl::Status Start(ucc_coll_args_t arguments) {
    arguments.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    arguments.flags |= UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    wait_.Begin();
    RETURN_IF_ERROR(Check(ucc_.init_collective(&arguments, &request_, team_)));
    return Check(ucc_.post_collective(request_));
  }

  absl::StatusOr<const char*> ChooseTransports() {
    const std::string place = NamespaceId("net") + NamespaceId("ipc") + NamespaceId("pid");
    ASSIGN_OR_RETURN(const std::vector<std::string> places, rendezvous_->AllGather(place));
    const int64_t here = std::ranges::count(places, place);
    uses_network_ = here < size() || user_chose_transports;
    if (user_chose_transports) {
      medium_ = absl::StrCat(kTransports, "=", Environment(kTransports));
      return nullptr;
    }
    if (here == size()) {
      medium_ = "shared memory";
      return kSharedMemory;
    }
    const std::string devices = Environment("UCX_NET_DEVICES");
    medium_ = absl::StrCat(here > 1 ? "shared memory and " : "", "network",
                           devices.empty() ? "" : " on ", devices);
    return here > 1 ? kSharedMemoryAndNetwork : kNetwork;
  }

  // The context is local. All that involves peers happens in the team, which can be abandoned.
  absl::Status CreateContext(const char* transports) {
    static std::mutex environment;
    const std::scoped_lock lock(environment);
    // The variable exists already, so other threads may read the environment meanwhile.
    if (transports != nullptr) setenv(kTransports, transports, /*replace=*/1);
    ucc_context_config_h config = nullptr;
    ucc_status_t status = ucc_.read_context_config(ucc_.handle, nullptr, &config);
    if (status == UCC_OK) {
      const ucc_context_params_t parameters = {.mask = UCC_CONTEXT_PARAM_FIELD_TYPE,
                                               .type = UCC_CONTEXT_SHARED};
      status = ucc_.create_context(ucc_.handle, &parameters, config, &context_);
      ucc_.release_context_config(config);
    }
    if (status == UCC_OK) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("cannot open ", transport(), ": ", ucc_.describe(status), kAdvice));
  }

  // A rendezvous that fails looks to UCC like one that goes on, so that it takes nothing apart.
  static ucc_status_t OobAllGather(void* note, void* all, size_t bytes, void* self,
                                   void** request) {
    UccGroup& group = *static_cast<UccGroup*>(*request = self);
    const auto notes = group.rendezvous_->AllGather({static_cast<char*>(note), bytes});
    group.oob_status_.Update(notes.status());
    for (size_t i = 0; notes.ok() && i < notes->size(); ++i) {
      (*notes)[i].copy(static_cast<char*>(all) + i * bytes, bytes);
    }
    group.wait_.Begin();
    return UCC_OK;
  }

  absl::Status CreateTeam() {
    const auto test = [](void* self) {
      return static_cast<UccGroup*>(self)->oob_status_.ok() ? UCC_OK : UCC_INPROGRESS;
    };
    const ucc_team_params_t parameters = {
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB |
                UCC_TEAM_PARAM_FIELD_ID,
        .ep = static_cast<uint64_t>(rank()),
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .oob = {OobAllGather, test, [](void*) { return UCC_OK; }, this,
                static_cast<uint32_t>(size()), static_cast<uint32_t>(rank())},
        .ep_map = {.type = UCC_EP_MAP_FULL},
        .id = 1};
    wait_.Begin();
    RETURN_IF_ERROR(Check(ucc_.start_team(&context_, 1, &parameters, &team_)));
    while (true) {
      const ucc_status_t status = ucc_.test_team(team_);
      RETURN_IF_ERROR(oob_status_);
      if (status <= UCC_OK) return Check(status);
      RETURN_IF_ERROR(Check(ucc_.progress(context_)));
      RETURN_IF_ERROR(CheckWorthWaiting());
      std::this_thread::yield();
    }
  }

  const UccLibrary& ucc_;
  const std::unique_ptr<Rendezvous> rendezvous_;
  const RendezvousInfo me_;
  std::string medium_;
  bool uses_network_ = false;

  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  absl::Status oob_status_;
  bool connected_ = false;

  ucc_coll_req_h request_ = nullptr;
  Layout sent_;
  Layout received_;
  PeerWait wait_{*rendezvous_, me_};
};

}  // namespace

void ConfigureUcc(const std::string& interface, const std::string& ports) {
  user_chose_transports = !Environment(kTransports).empty();
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, std::string>>{
           {kTransports, kSharedMemoryAndNetwork},
           {"UCX_NET_DEVICES", interface},
           {"NCCL_SOCKET_IFNAME", interface.empty() ? "" : "=" + interface},
           {"UCX_TCP_PORT_RANGE", ports},
           // Hosts of virtual machines and containers often have their address on a bridge.
           {"UCX_TCP_BRIDGE_ENABLE", "y"},
           // The default segments make a large message several times slower.
           {"UCX_TCP_TX_SEG_SIZE", "256k"},
           {"UCX_TCP_RX_SEG_SIZE", "256k"},
           // A context that is made without its peers takes only transports that can lose one.
           {"UCX_MM_ERROR_HANDLING", "y"},
           // Not 64k, at which UCX garbles messages.
           {"UCX_MM_SEG_SIZE", "32k"},
           // UCX would take over signals, hook malloc and start a thread for its file system.
           {"UCX_DEBUG_SIGNO", "0"},
           {"UCX_HANDLE_ERRORS", "none"},
           {"UCX_MEM_EVENTS", "n"},
           {"UCX_VFS_ENABLE", "n"},
           {"UCX_MODULES", "^cuda"},
           {"UCC_CLS", "basic"},
           {"UCC_TLS", "ucp,self"},
           // A lost peer is routine, and we report it.
           {"UCX_LOG_LEVEL", "fatal"},
           {"UCC_LOG_LEVEL", "fatal"}}) {
    if (!value.empty() && Environment(name).empty()) setenv(name, value.c_str(), /*replace=*/1);
  }
}

absl::StatusOr<std::string> UccVersion() {
  ASSIGN_OR_RETURN(const UccLibrary* ucc, UccLibrary::Get());
  return ucc->version();
}

absl::StatusOr<std::unique_ptr<ops::Collectives>> NewUccGroup(
    std::unique_ptr<Rendezvous> rendezvous, const RendezvousInfo& rendezvous_info) {
  ASSIGN_OR_RETURN(const UccLibrary* ucc, UccLibrary::Get());
  auto group = std::make_unique<UccGroup>(*ucc, std::move(rendezvous), rendezvous_info);
  RETURN_IF_ERROR(group->Connect());
  return group;
}

}  // namespace lockstep::sync
