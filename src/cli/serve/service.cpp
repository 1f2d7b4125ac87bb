#include "cli/serve/service.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/log.h"

namespace npukit::cli {
namespace {

Status send_datagram(std::string path, std::string_view message) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return fail_errno(ENAMETOOLONG, "notify systemd");
  if (path.starts_with('@')) path.front() = '\0';  // An abstract name.
  path.copy(address.sun_path, path.size());
  const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (sendto(sender.get(), &message[0], message.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + path.size()) < 0) {
    return fail_errno(errno, "notify systemd");
  }
  return {};
}

}  // namespace

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void notify_systemd(std::string_view state) {
  const auto path = environment("NOTIFY_SOCKET");
  const Status sent = path ? send_datagram(*path, state) : Status{};
  if (!sent) log(LogLevel::Warning, "{}", sent.error().message);
}

}  // namespace npukit::cli
