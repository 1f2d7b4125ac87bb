#include "store/agent/settings.h"

#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "store/cluster/status.h"
#include "store/net/address.h"

namespace npukit::store {
namespace {

constexpr std::size_t kMostSecretBytes = 4 * kKiB;

Result<std::string> read_secret_file(const std::string& path) {
  NPUKIT_ASSIGN(const std::string content, read_file(path, 2 * kMostSecretBytes));
  std::string_view secret = content;
  if (secret.starts_with("\xEF\xBB\xBF")) secret.remove_prefix(3);
  secret = trim(secret);
  if (secret.empty()) return fail(ErrorCode::InvalidArgument, "the secret file {} is empty", path);
  return std::string(secret);
}

bool can_be_advertised(const std::string& address) {
  const auto endpoint = net::Endpoint::parse(address);
  return endpoint && address.size() <= kMaxAddressBytes &&
         parse_integer<std::uint16_t>(endpoint->port).value_or(0) != 0;
}

Status check_options(const AgentOptions& options) {
  const auto refuse = [](std::string_view why) {
    return fail(ErrorCode::InvalidArgument, "{}", why);
  };
  if (options.disk.empty() != (options.disk_size == 0)) {
    return refuse("a disk tier needs both a folder and a size");
  }
  if (options.streams == 0 || options.streams > kMaxStreams) {
    return refuse(fmt::format("streams must be 1 to {}", kMaxStreams));
  }
  if (options.lookup_timeout.count() < 1 || options.lookup_timeout > std::chrono::minutes{1}) {
    return refuse("the look-up timeout must be from 1 ms to 1 minute");
  }
  if (options.name.size() > kMaxNameBytes) {
    return refuse(fmt::format("a host's name has at most {} bytes", kMaxNameBytes));
  }
  if (options.secret.size() > kMostSecretBytes) return refuse("a secret has at most 4 KiB");
  if (!options.advertise.empty() && !can_be_advertised(options.advertise)) {
    return refuse(fmt::format("'{}' cannot be advertised: write HOST:PORT", options.advertise));
  }
  return {};
}

}  // namespace

Result<std::string> find_secret(const std::string& secret, const std::string& file) {
  if (!file.empty()) return read_secret_file(file);
  if (!secret.empty()) return secret;
  if (const auto named = environment("NPUKIT_SECRET_FILE")) {
    return read_from_variable("NPUKIT_SECRET_FILE", read_secret_file(*named));
  }
  return std::string(trim(environment("NPUKIT_SECRET").value_or("")));
}

Result<AgentSettings> AgentSettings::from(AgentOptions options) {
  if (const auto url = environment("NPUKIT_CLUSTER"); url && options.cluster.empty()) {
    NPUKIT_TRY(read_from_variable("NPUKIT_CLUSTER", DirectoryAddress::parse(*url)));
    options.cluster = *url;
  }
  NPUKIT_ASSIGN(options.secret, find_secret(options.secret, options.secret_file));
  if (options.name.empty()) options.name = host_name();
  options.ucx = options.ucx || environment_flag("NPUKIT_UCX");
  // The pool's other clients open these too, from folders of their own.
  TlsFiles& tls = options.tls;
  for (std::string* const path : {&tls.authority, &tls.certificate, &tls.key, &tls.key_password,
                                  &tls.revocations, &options.disk}) {
    std::error_code ignored;
    if (!path->empty()) *path = std::filesystem::absolute(*path, ignored);
  }
  NPUKIT_TRY(check_options(options));

  AgentSettings settings{std::move(options)};
  if (settings.options.cluster.empty()) return settings;
  NPUKIT_ASSIGN(settings.directory, DirectoryAddress::parse(settings.options.cluster));
  if (std::string& password = settings.directory->server.password; password.empty()) {
    password = environment("NPUKIT_CLUSTER_PASSWORD").value_or("");
  }
  NPUKIT_TRY(Server::check(settings.server(0, "127.0.0.1")));
  return settings;
}

ServerOptions AgentSettings::server(std::uint64_t pool_id, const std::string& local_host) const {
  return {.address = follows_directory() ? net::join_address(local_host, "0") : options.listen,
          .security = {options.secret, options.tls},
          .insecure = options.insecure,
          .ucx = options.ucx,
          .pool_id = pool_id};
}

std::string AgentSettings::advertised(const std::string& bound,
                                      const std::string& local_host) const {
  if (!options.advertise.empty()) return options.advertise;
  if (!bound.starts_with("0.0.0.0:") && !bound.starts_with("[::]:")) return bound;
  return net::join_address(local_host, bound.substr(bound.rfind(':') + 1));
}

}  // namespace npukit::store
