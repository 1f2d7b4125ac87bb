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
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/core/net/address.h"
#include "store/core/transport/secret.h"
#include "store/tiers/remote/directory/diagnosis.h"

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

using store::directory::Diagnosis;
using store::directory::diagnosis_of;
using store::directory::Trouble;

// Asks for enough keys to reach every shard.
Status look_up_from_here(Store& pool) {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(pool));
  std::vector<store::Digest> keys(1024);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = store::Digest::of({0, std::to_string(i)});
  Status complete;
  NPUKIT_TRY(cache->cluster.find(keys, store::TimeoutKind::Transfer,
                                 store::Clock::now() + std::chrono::seconds{2}, &complete));
  return complete;
}

// A client makes its own connections, and may lack the agent's files or routes.
void check_own_access(Store& pool, const AgentStatus& agent, Finding& finding) {
  const auto explains_it = [](const ReadinessCheck& check) {
    return check.fails && (check.cause == "shard" || check.cause == "agent");
  };
  if (agent.directory != DirectoryState::Up || std::ranges::any_of(agent.checks, explains_it))
    return;
  const Status answered = look_up_from_here(pool);
  if (answered) return;
  const Diagnosis& found = diagnosis_of(answered.error().message);
  finding.flag(
      Verdict::Warning,
      fmt::format("the agent can use the directory, but for this process {}", found.problem),
      found.trouble == Trouble::NoAnswer ? "Check this container's routes and network policy."
                                         : found.remedy);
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
  finding.summary = has_secret ? "this command has a secret" : "this command has no secret";
  std::set<Trouble> problems;
  for (Store& pool : pools) {
    const Result<AgentStatus> agent = pool.agent_status();
    if (!agent || !agent->running) continue;
    problems.insert(diagnosis_of(agent->problem).trouble);
    check_own_access(pool, *agent, finding);
  }
  const bool works_alone =
      problems.contains(Trouble::NoSecret) ||
      (!has_secret && !is_open &&
       std::ranges::any_of(std::array{"MMC_LOCAL_CONFIG_PATH", "MMC_META_CONFIG_PATH"},
                           memcache_file_needs_secret));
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
  if (problems.contains(Trouble::OtherService)) {
    finding.flag(Verdict::Warning,
                 "what answers at an agent's meta_service_url or --cluster is not a directory of "
                 "npukit's",
                 "Check the port, and whether the server wants rediss://. For MemCache, run "
                 "npukit's mmc_meta_service there, and read its log.");
  }
  if (problems.contains(Trouble::Login)) {
    finding.flag(Verdict::Warning, "a directory turns an agent away",
                 "The check `readiness` gives the cause.");
  }
  return finding;
}

}  // namespace npukit::cli::doctor
