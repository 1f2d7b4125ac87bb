// Whether this host shares keys as its settings intend. No address or pool's name is reported,
// since a MemCache pool is named after an address.
#include <algorithm>
#include <set>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "base/text_reader.h"
#include "cli/doctor/checks.h"
#include "npukit/store.h"
#include "store/core/net/address.h"
#include "store/core/transport/secret.h"

namespace npukit::cli::doctor {
namespace {

// A MemCache setting's value, without its quotes and comment. Empty if it is not set.
std::string memcache_setting(std::string_view file, std::string_view key) {
  for (const std::string_view line : split(file, '\n')) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos || trim(line.substr(0, equals)) != key) continue;
    std::string_view value = trim(line.substr(equals + 1));
    if (value.starts_with('"') || value.starts_with('\'')) value.remove_prefix(1);
    return lower_case(value.substr(0, value.find_first_of("\"'# \t")));
  }
  return {};
}

// Whether the file names a meta service beyond loopback, and has TLS off.
bool memcache_file_needs_secret(const char* variable) {
  const std::string bytes = read_file(environment(variable).value_or(""), kMiB).value_or("");
  // Comments may be in any encoding, even after a byte order mark.
  std::string file = decode_if_marked(bytes, variable).value_or(bytes);
  std::ranges::replace(file, '\r', '\n');
  for (const char* group : {"tls", "config_store.tls", "local_service.hcom.tls"}) {
    const std::string value = memcache_setting(file, fmt::format("ock.mmc.{}.enable", group));
    if (value == "true" || value == "1") return false;
  }
  std::string url = memcache_setting(file, "ock.mmc.meta_service_url");
  if (const std::size_t scheme = url.find("://"); scheme != std::string::npos) {
    url.erase(0, scheme + 3);
  }
  return !url.empty() && !store::net::is_loopback(url.substr(0, url.find('/')));
}

std::set<ErrorCode> problems_of_agents(std::span<Store> pools) {
  std::set<ErrorCode> problems;
  for (Store& pool : pools) {
    const Result<AgentStatus> agent = pool.agent_status();
    if (agent && agent->running && !agent->problem.empty()) problems.insert(agent->problem_code);
  }
  return problems;
}

}  // namespace

Finding check_sharing(std::span<Store> pools) {
  Finding finding{"sharing"};
  const Result<std::string> secret = store::find_secret();
  if (!secret) {
    finding.flag(Verdict::Problem, secret.error().message,
                 "Name a file that this user can read, with the cluster's secret in it.");
    return finding;
  }
  const bool has_secret = !secret->empty();
  const bool is_open = !has_secret && store::is_insecure();
  const std::set<ErrorCode> problems = problems_of_agents(pools);
  const bool works_alone =
      problems.contains(ErrorCode::InvalidArgument) ||
      (!has_secret && !is_open &&
       std::ranges::any_of(std::array{"MMC_LOCAL_CONFIG_PATH", "MMC_META_CONFIG_PATH"},
                           memcache_file_needs_secret));
  finding.summary = has_secret ? "a secret is set" : "no secret is set";
  finding.details = {{"secret", has_secret}, {"insecure", is_open}, {"works_alone", works_alone}};
  if (store::anyone_can_read(environment("NPUKIT_SECRET_FILE").value_or(""))) {
    finding.flag(Verdict::Warning, "every user of this host can read the secret, and so the cache",
                 "Give the file in NPUKIT_SECRET_FILE the mode 0600.");
  }
  if (is_open) {
    finding.flag(Verdict::Warning, "NPUKIT_INSECURE lets anyone who can connect read the cache",
                 "Set NPUKIT_SECRET_FILE on every host instead.");
  }
  if (works_alone) {
    finding.flag(Verdict::Warning,
                 "a directory beyond loopback is named with no secret and no TLS, so this host "
                 "works alone",
                 fmt::format("{}.", store::kHowToShare));
  }
  if (problems.contains(ErrorCode::Incompatible)) {
    finding.flag(Verdict::Warning,
                 "what answers at an agent's meta_service_url or --cluster is not a directory of "
                 "npukit's",
                 "Run npukit's mmc_meta_service there, and read its log.");
  }
  if (problems.contains(ErrorCode::PermissionDenied)) {
    finding.flag(Verdict::Warning, "a directory turns an agent away",
                 "`npukit store stats` gives the cause. Every host needs the directory's secret, "
                 "or its NPUKIT_CLUSTER_PASSWORD.");
  }
  return finding;
}

}  // namespace npukit::cli::doctor
