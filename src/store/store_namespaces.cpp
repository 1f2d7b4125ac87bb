// These are the calls of Store that concern a namespace as a whole.
#include <set>

#include "base/log.h"
#include "npukit/store.h"
#include "store/client.h"
#include "store/tiers/pool/maintenance.h"
#include "store/tiers/pool/settings.h"

namespace npukit {

const std::string& Store::namespace_name() const { return client_->namespace_name(); }

Result<Store> Store::in_namespace(std::string_view name) {
  NPUKIT_ASSIGN(std::unique_ptr<Client> client, client_->in_namespace(name));
  return Store(std::move(client));
}

std::vector<Status> Store::retain(store::Keys keys, std::chrono::milliseconds duration) {
  return client_->for_batch(keys.size(),
                            [&](store::Cache& cache) { return cache.retain(keys, duration); });
}

Status Store::set_limits(const NamespaceChange& change) {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  NPUKIT_TRY(store::change_settings(cache->pool, cache->space, change));
  const bool is_told = cache->pool.agent.act(store::Action::ShareSettings).front().has_value();
  if (cache->is_cut_off() || (!is_told && cache->pool.control.has(store::ControlBlock::kHadDisk))) {
    log(LogLevel::Warning,
        "the limits hold in this pool, and reach its disk and the other hosts once its agent and "
        "the directory are back");
  }
  return {};
}

Result<NamespaceStats> Store::namespace_stats() {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  return std::move(store::collect_namespace_stats(cache->pool, &cache->space).front());
}

Result<std::vector<NamespaceStats>> Store::namespaces() {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  return store::collect_namespace_stats(cache->pool);
}

Result<KeyState> Store::why(std::string_view key) {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  if (!store::is_valid_key(key)) return store::invalid_key(key);
  return cache->explain({&key, 1}).front();
}

Result<MissCounts> Store::explain_recent_misses() {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  MissCounts counts = store::recent_misses(cache->pool, *cache->space.record);
  const std::vector<std::string> sample = store::unexplained_keys(cache->pool, cache->space);
  MissCounts found{};
  for (const KeyState state :
       cache->explain(std::vector<std::string_view>(sample.begin(), sample.end())))
    ++found[static_cast<std::size_t>(state)];
  // The sample stands for all the unknown. A key that has been stored since stays among them.
  std::uint64_t& unknown = counts[static_cast<std::size_t>(KeyState::Unknown)];
  const std::uint64_t total = unknown;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == 0 || static_cast<KeyState>(i) == KeyState::Stored) continue;
    const std::uint64_t share = total * found[i] / sample.size();
    unknown -= share;
    counts[i] += share;
  }
  return counts;
}

Status Store::count_tokens(std::uint64_t asked, std::uint64_t served) {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  if (served > asked) {
    return fail(ErrorCode::InvalidArgument, "{} tokens cannot be served of {} that were asked for",
                served, asked);
  }
  cache->space.record->asked_tokens += asked;
  cache->space.record->served_tokens += served;
  return {};
}

Status Store::record_identity(ModelIdentity identity) {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  store::IdentityRecord record{.texts = {namespace_name(), std::move(identity.model)}};
  for (const auto& [name, value] : identity.fields)
    record.texts.insert(record.texts.end(), {name, value});
  return store::record_identity(cache->pool, std::move(record));
}

Result<std::vector<ModelIdentity>> Store::identities() {
  NPUKIT_ASSIGN(store::Cache* const cache, client_->cache());
  NPUKIT_ASSIGN(std::vector<store::IdentityRecord> records, store::list_identities(cache->pool));
  if (auto shared = cache->cluster.identities())
    std::ranges::move(*shared, std::back_inserter(records));
  std::set<ModelIdentity> all;
  for (const auto& [recorded_at, texts] : records) {
    if (texts.size() < 2) continue;
    ModelIdentity identity{texts[0], texts[1]};
    for (std::size_t i = 2; i + 1 < texts.size(); i += 2) identity.fields[texts[i]] = texts[i + 1];
    all.insert(std::move(identity));
  }
  return std::vector(all.begin(), all.end());
}

}  // namespace npukit
