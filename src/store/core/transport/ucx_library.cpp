#include "store/core/transport/ucx_library.h"

#include <dirent.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <ucm/api/ucm.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/thread.h"
#include "store/core/transport/net.h"
#include "store/core/transport/ucx.h"

namespace npukit::store::transport {
namespace {

// libucs takes over the fault signals and SIGHUP as it loads.
void remove_signal_handlers(void* library) {
  if (environment("UCX_HANDLE_ERRORS") || environment("UCX_ERROR_SIGNALS") ||
      environment("UCX_DEBUG_SIGNO")) {
    return;
  }
  if (void* restore = dlsym(library, "ucs_debug_disable_signals")) {
    reinterpret_cast<void (*)()>(restore)();
  }
  const stack_t none{.ss_flags = SS_DISABLE};
  sigaltstack(&none, nullptr);
}

// libucm overwrites the code of mmap and its kin when it first gets its options, which libucs gives
// it as it loads. So this runs before that, and again after. (setenv would race with the
// application's threads.)
void forbid_memory_hooks() {
  if (environment("UCX_MEM_EVENTS") || environment("UCX_MEM_MMAP_HOOK_MODE")) return;
  void* const library = dlopen("libucm.so.0", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return;
  auto* const options = static_cast<ucm_global_config_t*>(dlsym(library, "ucm_global_opts"));
  void* const apply = dlsym(library, "ucm_set_global_opts");
  if (options == nullptr || apply == nullptr) return;
  options->enable_events = 0;
  options->mmap_hook_mode = UCM_MMAP_HOOK_NONE;
  reinterpret_cast<void (*)(const ucm_global_config_t*)>(apply)(options);
}

Status load_into(UcxLibrary& ucx) {
  // If the application has loaded it, its settings are the application's business.
  const bool is_ours = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) == nullptr;
  if (is_ours) forbid_memory_hooks();
  void* const library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return fail(ErrorCode::Unsupported, "cannot load UCX: {}", dlerror());
  if (is_ours) {
    remove_signal_handlers(library);
    forbid_memory_hooks();
  }
#define NPUKIT_UCX_FIND(name)                                             \
  ucx.name = reinterpret_cast<decltype(ucx.name)>(dlsym(library, #name)); \
  if (ucx.name == nullptr) return fail(ErrorCode::Unsupported, "this UCX lacks {}", #name);
  NPUKIT_UCX_FUNCTIONS(NPUKIT_UCX_FIND)
#undef NPUKIT_UCX_FIND
  return {};
}

Result<std::string> interface_of(int socket) {
  const SocketAddress local = SocketAddress::local_end_of(socket);
  if (local.is_loopback()) return "lo";
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return fail_errno(errno, "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  const std::string host = local.host();
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress address;
    address.size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, entry->ifa_addr, address.size);
    if (address.host() == host || "::ffff:" + address.host() == host) return entry->ifa_name;
  }
  return fail(ErrorCode::NotFound, "no network interface has the address {}", host);
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> dir(opendir(folder.c_str()), closedir);
  while (const dirent* entry = dir ? readdir(dir.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

// Returns the interface, and the RDMA ports of the same adapter.
std::string devices_of(const std::string& interface) {
  std::string devices = interface;
  const std::string folder = fmt::format("/sys/class/net/{}/device/infiniband", interface);
  for (const std::string& adapter : names_in(folder)) {
    for (const std::string& port : names_in(fmt::format("{}/{}/ports", folder, adapter))) {
      devices += fmt::format(",{}:{}", adapter, port);
    }
  }
  return devices;
}

// UCX warns of a setting for a transport that is not in use.
bool may_use(std::initializer_list<std::string_view> names) {
  const std::string list = environment("UCX_TLS").value_or("all");
  const bool excludes = list.starts_with('^');
  const auto listed = split(std::string_view(list).substr(excludes ? 1 : 0), ',');
  return list == "all" || (std::ranges::find_first_of(listed, names) != listed.end()) != excludes;
}

Result<std::shared_ptr<ucp_context>> make_context(const UcxLibrary& ucx,
                                                  const std::string& interface, Role role) {
  ucp_config_t* config = nullptr;
  NPUKIT_TRY(ucx.check(ucx.ucp_config_read(nullptr, nullptr, &config), "read its settings"));
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config,
                                                                     ucx.ucp_config_release);
  const auto set_option = [&](const char* name, const std::string& value) {
    return ucx.check(ucx.ucp_config_modify(config, name, value.c_str()),
                     fmt::format("set {}", name));
  };
  const auto set_default = [&](const char* name, const std::string& value) {
    if (!environment(fmt::format("UCX_{}", name).c_str())) std::ignore = set_option(name, value);
  };
  if (!environment("UCX_NET_DEVICES")) NPUKIT_TRY(set_option("NET_DEVICES", devices_of(interface)));
  set_default("WARN_INVALID_CONFIG", "n");  // UCX_TLS may leave that device out.
  // Connecting to a lost host must not block, and the other end's death must not abort us.
  if (may_use({"tcp"})) set_default("CONN_NB", "y");
  if (may_use({"sm", "shm", "mm", "posix", "sysv"})) set_default("MM_ERROR_HANDLING", "y");
  // An agent must never reach into a peer's memory, since the call may have returned by then.
  NPUKIT_TRY(set_option("RNDV_SCHEME", "get_zcopy"));
  if (role == Role::Peer) NPUKIT_TRY(set_option("RNDV_THRESH", "inf"));

  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
      .mt_workers_shared = 1};
  ucp_context_h context = nullptr;
  NPUKIT_TRY(ucx.check(
      ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context), "start"));
  return std::shared_ptr<ucp_context>(context, ucx.ucp_cleanup);
}

struct Contexts {
  std::mutex mutex;
  std::map<std::pair<std::string, Role>, std::weak_ptr<ucp_context>> known;
  std::atomic<int> users{0};
  std::atomic<std::uint32_t> generation{0};
};

}  // namespace

Status run_on_own_thread(const std::function<Status()>& action) {
  Status status;
  try {
    start_thread("npukit-ucx", [&](const std::stop_token&) { status = action(); }).join();
  } catch (const std::system_error& error) {
    return fail(ErrorCode::System, "cannot start a thread for UCX: {}", error.what());
  }
  return status;
}

const Result<UcxLibrary>& UcxLibrary::get() {
  static const Result<UcxLibrary> loaded = []() -> Result<UcxLibrary> {
    UcxLibrary ucx;
    NPUKIT_TRY(run_on_own_thread([&] { return load_into(ucx); }));
    return ucx;
  }();
  return loaded;
}

Status load_ucx() {
  NPUKIT_TRY(UcxLibrary::get());
  return {};
}

Status UcxLibrary::check(ucs_status_t status, std::string_view action) const {
  if (status == UCS_OK) return {};
  return fail(ErrorCode::Unreachable, "UCX failed to {}: {}", action, ucs_status_string(status));
}

Result<std::shared_ptr<ucp_context>> UcxLibrary::context_for(int socket, Role role) const {
  static Contexts& contexts = *std::make_unique<Contexts>().release();
  // The child has UCX's state, and not its thread.
  if (contexts.generation != fork_count() && contexts.users != 0) {
    return fail(ErrorCode::Unsupported, "this process was forked while UCX was in use");
  }
  contexts.generation = fork_count();
  ++contexts.users;
  struct Use {
    std::shared_ptr<ucp_context> context;
    ~Use() {
      context.reset();
      --contexts.users;
    }
  };
  const auto use = std::make_shared<Use>();

  NPUKIT_ASSIGN(const std::string interface, interface_of(socket));
  const std::scoped_lock lock(contexts.mutex);
  std::weak_ptr<ucp_context>& known = contexts.known[{interface, role}];
  use->context = known.lock();
  if (!use->context) {
    NPUKIT_ASSIGN(use->context, make_context(*this, interface, role));
    known = use->context;
  }
  return std::shared_ptr<ucp_context>(use, use->context.get());
}

}  // namespace npukit::store::transport
