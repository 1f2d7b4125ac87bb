// libucp is loaded at run time, and kept from changing the process.
#pragma once

#include <ucp/api/ucp.h>

#include <functional>
#include <memory>

#include "store/core/transport/tls.h"

namespace npukit::store::transport {

#define NPUKIT_UCX_FUNCTIONS(X) \
  X(ucp_cleanup)                \
  X(ucp_config_modify)          \
  X(ucp_config_read)            \
  X(ucp_config_release)         \
  X(ucp_ep_close_nbx)           \
  X(ucp_ep_create)              \
  X(ucp_init_version)           \
  X(ucp_request_cancel)         \
  X(ucp_request_check_status)   \
  X(ucp_request_free)           \
  X(ucp_tag_recv_nbx)           \
  X(ucp_tag_send_nbx)           \
  X(ucp_worker_arm)             \
  X(ucp_worker_create)          \
  X(ucp_worker_destroy)         \
  X(ucp_worker_get_address)     \
  X(ucp_worker_get_efd)         \
  X(ucp_worker_progress)        \
  X(ucp_worker_release_address) \
  X(ucs_status_string)

struct UcxLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define NPUKIT_UCX_MEMBER(name) decltype(&::name) name = nullptr;
  NPUKIT_UCX_FUNCTIONS(NPUKIT_UCX_MEMBER)
#undef NPUKIT_UCX_MEMBER

  static const Result<UcxLibrary>& get();

  [[nodiscard]] Status check(ucs_status_t status, std::string_view action) const;
  // The lanes of this role on the network interface of `socket` share it.
  [[nodiscard]] Result<std::shared_ptr<ucp_context>> context_for(int socket, Role role) const;
};

// UCX gives the calling thread a signal stack, and starts threads that inherit its signal mask. So
// those calls run on a thread of ours.
Status run_on_own_thread(const std::function<Status()>& action);

}  // namespace npukit::store::transport
