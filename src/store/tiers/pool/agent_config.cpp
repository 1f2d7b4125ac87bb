#include "store/tiers/pool/agent_config.h"

#include <cstring>
#include <type_traits>

#include "base/errors.h"
#include "base/ordering.h"

namespace npukit::store {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::uint64_t);

// A number takes a word. A text takes one for its length, and then whole words.
struct Packer {
  std::vector<std::uint64_t> words;

  template <std::integral Number>
  void operator()(Number& number) {
    words.push_back(number);
  }
  void operator()(std::string& text) {
    words.push_back(text.size());
    const std::size_t at = words.size();
    words.resize(at + (text.size() + kWordBytes - 1) / kWordBytes);
    text.copy(reinterpret_cast<char*>(words.data() + at), text.size());
  }
};

// Past the end, every field is empty. So a later release may add fields there.
struct Unpacker {
  std::span<const std::uint64_t> words;

  template <std::integral Number>
  void operator()(Number& number) {
    number = static_cast<Number>(words.empty() ? 0 : words.front());
    if (!words.empty()) words = words.subspan(1);
  }
  void operator()(std::string& text) {
    std::size_t size = 0;
    (*this)(size);
    text.assign(reinterpret_cast<const char*>(words.data()), std::min(size, words.size_bytes()));
    words = words.subspan((text.size() + kWordBytes - 1) / kWordBytes);
  }
};

template <typename Archive>
void visit_fields(Archive& archive, AgentConfig& config) {
  const auto fields = [&](auto&... field) { (archive(field), ...); };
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
  // The code counts from 1, since an agent of an earlier release writes none.
  int code = static_cast<int>(config.problem_code) + 1;
  fields(config.security.is_user_secret, code);
  config.problem_code = code == 0 ? ErrorCode::Unreachable : static_cast<ErrorCode>(code - 1);
}

}  // namespace

Status write_agent_config(ControlBlock& control, AgentConfig config) {
  Packer packer;
  visit_fields(packer, config);
  const std::size_t words = packer.words.size();
  if (words > control.config.size()) {
    return fail(ErrorCode::InvalidArgument, "the agent's settings take more than {}",
                format_size(sizeof control.config));
  }
  packer.words.resize(std::max(words, control.config_bytes.load(kRelaxed) / kWordBytes));

  // It is odd already if the last agent died here.
  const std::uint64_t writing = control.config_version.load(kRelaxed) | 1;
  control.config_version.store(writing, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  for (std::size_t i = 0; i < packer.words.size(); ++i) {
    control.config[i].store(packer.words[i], kRelaxed);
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
  Unpacker unpacker{words};
  visit_fields(unpacker, config);
  return config;
}

}  // namespace npukit::store
