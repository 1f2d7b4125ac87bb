#include "store/agent/settings.h"

#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"
#include "store/agent/status.h"
#include "store/cache/hot_keys.h"
#include "store/core/net/address.h"
#include "store/core/transport/secret.h"
#include "store/core/transport/tls.h"
#include "store/core/transport/user_secret.h"

namespace npukit::store {
namespace {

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
  if (options.hot_reads > kMaxHotReads) {
    return refuse(fmt::format("a value can be hot after at most {} reads", kMaxHotReads));
  }
  if (options.warm_up != 0 && options.cluster.empty()) return refuse("a warm-up needs a cluster");
  if (options.name.size() > kMaxNameBytes) {
    return refuse(fmt::format("a host's name has at most {} bytes", kMaxNameBytes));
  }
  if (options.cluster_name.size() > kMaxNameBytes) {
    return refuse(fmt::format("a cluster's name has at most {} bytes", kMaxNameBytes));
  }
  if (options.secret.size() > kMaxSecretBytes) return refuse("a secret has at most 4 KiB");
  if (!options.advertise.empty() && !can_be_advertised(options.advertise)) {
    return refuse(fmt::format("'{}' cannot be advertised: write HOST:PORT", options.advertise));
  }
  return {};
}

// Fills in how the agent proves itself to its peers and to the directory.
Status add_credentials(const AgentOptions& options, Security& security,
                       DirectoryAddress& directory) {
  const Result<std::string> own_secret = user_secret();
  if (options.secret.empty() && options.tls.certificate.empty() && !options.insecure) {
    NPUKIT_TRY(own_secret);
    security = {*own_secret, options.tls, true};
    if (options.listen == "auto") {
      directory.why_loopback_only =
          fmt::format("with no secret and no TLS each host works alone. {}", kHowToShare);
      // A standby's address may be only its configuration's default, where nobody meant to listen.
      directory.derived.refuses_other_users =
          options.standby && options.cluster != environment("NPUKIT_CLUSTER");
    }
  }
  std::string& password = directory.server.password;
  if (password.empty()) password = environment("NPUKIT_CLUSTER_PASSWORD").value_or("");
  if (!options.secret.empty()) {
    NPUKIT_ASSIGN(directory.derived.from_secret, derive_directory_password(options.secret));
  }
  if (own_secret) {
    NPUKIT_ASSIGN(directory.derived.from_user_secret, derive_directory_password(*own_secret));
  }
  return {};
}

// The pool's other clients open these too, from folders of their own.
void make_absolute(std::string& path) {
  std::error_code ignored;
  if (!path.empty()) path = std::filesystem::absolute(path, ignored);
}

void make_absolute(TlsFiles& tls) {
  for (std::string* const path :
       {&tls.authority, &tls.certificate, &tls.key, &tls.key_password, &tls.revocations}) {
    make_absolute(*path);
  }
}

Status add_directory_tls(const AgentOptions& options, DirectoryTls& tls) {
  tls.files = options.cluster_tls;
  if (tls.files == TlsFiles()) {
    tls.files = {environment("NPUKIT_CLUSTER_TLS_CA").value_or(""),
                 environment("NPUKIT_CLUSTER_TLS_CERT").value_or(""),
                 environment("NPUKIT_CLUSTER_TLS_KEY").value_or("")};
  }
  if (!tls.is_on) {
    if (tls.files == TlsFiles()) return {};
    return fail(ErrorCode::InvalidArgument,
                "TLS files are given for the directory, but its URL does not begin with rediss");
  }
  if (tls.files == TlsFiles()) tls.files = options.tls;
  make_absolute(tls.files);
  NPUKIT_ASSIGN(tls.context, transport::load_client_tls(tls.files));
  return {};
}

}  // namespace

Result<AgentSettings> AgentSettings::from(AgentOptions options) {
  if (const auto url = environment("NPUKIT_CLUSTER"); url && options.cluster.empty()) {
    NPUKIT_TRY(read_from_variable("NPUKIT_CLUSTER", DirectoryAddress::parse(*url)));
    options.cluster = *url;
  }
  NPUKIT_ASSIGN(options.secret, find_secret(options.secret, options.secret_file));
  if (options.name.empty()) options.name = host_name();
  if (options.cluster_name.empty())
    options.cluster_name = environment("NPUKIT_CLUSTER_NAME").value_or("");
  options.insecure = is_insecure(options.insecure);
  options.ucx = options.ucx || environment_flag("NPUKIT_UCX");
  make_absolute(options.tls);
  make_absolute(options.disk);
  NPUKIT_TRY(check_options(options));

  AgentSettings settings{options, {options.secret, options.tls}};
  if (settings.options.cluster.empty()) return settings;
  NPUKIT_ASSIGN(settings.directory, DirectoryAddress::parse(settings.options.cluster));
  settings.cluster_name =
      options.cluster_name.empty() ? settings.directory->name() : options.cluster_name;
  NPUKIT_TRY(add_directory_tls(settings.options, settings.directory->server.tls));
  NPUKIT_TRY(add_credentials(settings.options, settings.security, *settings.directory));
  NPUKIT_TRY(Server::check(settings.server(0, "127.0.0.1")));
  return settings;
}

ServerOptions AgentSettings::server(std::uint64_t pool_id, const std::string& local_host) const {
  return {.address = follows_directory() ? net::join_address(local_host, "0") : options.listen,
          .security = security,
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
