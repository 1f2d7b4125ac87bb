#include "store/tiers/pool/agent_config.h"

#include <cstring>

#include "base/errors.h"
#include "base/ordering.h"
#include "store/core/packing.h"

namespace npukit::store {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::uint64_t);

template <typename Archive>
void visit_fields(Archive& fields, AgentConfig& config) {
  TlsFiles& tls = config.security.tls;
  DirectoryServer& server = config.directory;
  fields(config.name, config.address, config.security.secret);
  fields(tls.authority, tls.certificate, tls.key, tls.key_password, tls.revocations);
  fields(config.ucx, config.streams, config.lookup_timeout_ms, config.disk_folder);
  fields(config.directory_url, config.problem);
  fields(server.host, server.port, server.user, server.password, server.database);
  std::size_t hosts = config.others.size();
  fields(hosts);
  config.others.resize(std::min<std::size_t>(hosts, kMaxHosts));
  for (HostRecord& host : config.others) {
    fields(host.incarnation, host.rank, host.pool_id, host.name, host.address,
           host.usage.capacity_bytes);
  }
  auto code = static_cast<int>(config.problem_code);
  fields(config.security.is_user_secret, code, config.cluster_name, config.incarnation,
         config.misses_a_host_until, config.absent_hosts);
  TlsFiles& files = server.tls.files;
  fields(server.tls.is_on, server.tls.name, server.tls.announced_name, config.shards);
  fields(files.authority, files.certificate, files.key, files.key_password, files.revocations);
  fields(config.shard_problem, config.full_problem);
  config.problem_code = static_cast<ErrorCode>(code);
}

}  // namespace

Status write_agent_config(ControlBlock& control, AgentConfig config) {
  Packer packer;
  visit_fields(packer, config);
  const std::size_t words = packer.bytes.size() / kWordBytes;
  if (words > control.config.size()) {
    return fail(ErrorCode::InvalidArgument, "the agent's settings take more than {}",
                format_size(sizeof control.config));
  }
  std::vector<std::uint64_t> padded(
      std::max(words, control.config_bytes.load(kRelaxed) / kWordBytes));
  std::memcpy(padded.data(), packer.bytes.data(), packer.bytes.size());

  // It is odd already if the last agent died here.
  const std::uint64_t writing = control.config_version.load(kRelaxed) | 1;
  control.config_version.store(writing, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  for (std::size_t i = 0; i < padded.size(); ++i) {
    control.config[i].store(padded[i], kRelaxed);
  }
  control.config_bytes.store(words * kWordBytes, kRelaxed);
  control.config_version.store(writing + 1, std::memory_order_release);
  return {};
}

std::optional<AgentConfig> read_agent_config(const ControlBlock& control, std::uint64_t version) {
  if (version % 2 != 0) return std::nullopt;
  std::vector<std::uint64_t> words(
      std::min(control.config_bytes.load(kRelaxed) / kWordBytes, control.config.size()));
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = control.config[i].load(kRelaxed);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (control.config_version.load(kRelaxed) != version) return std::nullopt;

  AgentConfig config;
  if (words.empty()) return config;
  Unpacker unpacker({reinterpret_cast<const char*>(words.data()), words.size() * kWordBytes});
  visit_fields(unpacker, config);
  return config;
}

}  // namespace npukit::store
