// `store why`, which explains one miss, or a pool's recent misses.
#include <algorithm>
#include <numeric>
#include <set>

#include "cli/store/commands.h"
#include "store/access.h"
#include "store/agent/http/namespaces.h"
#include "store/cache/cache.h"
#include "store/tiers/pool/maintenance.h"

namespace npukit::cli {
namespace {

using store::http::kMissReasons;

constexpr std::uint64_t kPairsShown = 10;

struct WhyArguments {
  std::string pool;
  NamespaceName space;
  std::string key;
  std::uint64_t limit = 0;
};

const char* advice_for(KeyState state) {
  switch (state) {
    case KeyState::Stored:
      return "A read would find it.";
    case KeyState::Evicted:
      return "More memory, a larger quota or a disk would help.";
    case KeyState::Expired:
      return "A longer --ttl would help: see `npukit store namespace set`.";
    case KeyState::Removed:
      return "A client removed it or cleared its namespace, or the pool joined another cluster.";
    case KeyState::Unreachable:
      return "A host, a disk or the directory is away, or the directory is full: run `npukit "
             "doctor` here and on the other hosts.";
    case KeyState::Unknown:
      break;
  }
  return "It was never stored in this namespace, or too long ago.";
}

struct Misses {
  explicit Misses(std::span<const NamespaceStats> spaces) {
    for (const KeyState reason : kMissReasons) {
      const auto at = static_cast<std::size_t>(reason);
      for (const NamespaceStats& space : spaces) counts[at] += space.recent_misses[at];
    }
  }

  [[nodiscard]] std::uint64_t total() const { return std::reduce(counts.begin(), counts.end()); }
  [[nodiscard]] double share(KeyState reason) const {
    return static_cast<double>(counts[static_cast<std::size_t>(reason)]) /
           static_cast<double>(std::max<std::uint64_t>(total(), 1));
  }
  [[nodiscard]] std::string percent(KeyState reason) const {
    return fmt::format("{:.1f}%", 100 * share(reason));
  }
  void add_to(Json& report) const {
    report["misses"] = total();
    for (const KeyState reason : kMissReasons) report["reasons"][to_string(reason)] = share(reason);
  }

  std::array<std::uint64_t, kKeyStates> counts{};
};

// Two engines of one model, which share no blocks.
struct IdentityPair {
  const ModelIdentity* first;
  const ModelIdentity* second;
  std::set<std::string> differing;
};

std::optional<std::string> field_of(const ModelIdentity& identity, const std::string& name) {
  const auto found = identity.fields.find(name);
  return found == identity.fields.end() ? std::nullopt : std::optional(found->second);
}

// The closest pairs come first, since those are the likeliest to differ by mistake.
std::vector<IdentityPair> pairs_of(const std::vector<ModelIdentity>& all,
                                   const NamespaceName& named) {
  std::vector<IdentityPair> pairs;
  for (auto first = all.begin(); first != all.end(); ++first) {
    for (auto second = first + 1; second != all.end(); ++second) {
      if (first->model != second->model || *first == *second) continue;
      if (named && first->space != *named && second->space != *named) continue;
      std::vector<std::pair<std::string, std::string>> unshared;
      std::ranges::set_symmetric_difference(first->fields, second->fields,
                                            std::back_inserter(unshared));
      IdentityPair& pair = pairs.emplace_back(IdentityPair{&*first, &*second});
      for (const auto& [name, value] : unshared) pair.differing.insert(name);
    }
  }
  std::ranges::stable_sort(pairs, {},
                           [](const IdentityPair& pair) { return pair.differing.size(); });
  return pairs;
}

Json misses_json(const std::vector<NamespaceStats>& spaces) {
  Json list = Json::array();
  for (const NamespaceStats& space : spaces) {
    Misses({&space, 1}).add_to(list.emplace_back(Json{{"name", space.name}}));
  }
  Json report;
  Misses(spaces).add_to(report);
  report["namespaces"] = list;
  return report;
}

Json pairs_json(std::span<const IdentityPair> pairs) {
  Json list = Json::array();
  for (const auto& [first, second, differing] : pairs) {
    Json fields = Json::object();
    for (const std::string& name : differing) {
      fields[name] =
          Json::array({or_null(field_of(*first, name)), or_null(field_of(*second, name))});
    }
    list.push_back({{"model", first->model},
                    {"namespaces", Json::array({first->space, second->space})},
                    {"fields", fields}});
  }
  return list;
}

void print_misses(const std::vector<NamespaceStats>& spaces) {
  const Misses all(spaces);
  Table by_namespace = {{"Namespace", "Misses"}};
  for (const KeyState reason : kMissReasons) by_namespace[0].emplace_back(to_string(reason));
  for (const NamespaceStats& space : spaces) {
    const Misses own({&space, 1});
    if (own.total() == 0) continue;
    by_namespace.push_back({printable(space.name), std::to_string(own.total())});
    for (const KeyState reason : kMissReasons) by_namespace.back().push_back(own.percent(reason));
  }
  if (all.total() == 0) return fmt::print("This host has had no misses in the last 5 minutes.\n");

  auto reasons = kMissReasons;
  std::ranges::stable_sort(reasons, std::greater(), [&](KeyState one) { return all.share(one); });
  Table rows;
  for (const KeyState reason : reasons) {
    if (all.share(reason) == 0) break;
    rows.push_back({all.percent(reason), to_string(reason), advice_for(reason)});
  }
  fmt::print("This host's misses of the last 5 to 10 minutes:\n{}\n{}", format_table(rows),
             format_table(by_namespace));
}

void print_pairs(std::span<const IdentityPair> pairs) {
  for (const auto& [first, second, differing] : pairs) {
    fmt::print("\nTwo engines of {} share no blocks, since {}\n", printable(first->model),
               differing.empty() ? "their namespaces differ:" : "they differ in:");
    Table rows = {{"  namespace", printable(first->space), printable(second->space)}};
    for (const std::string& name : differing) {
      rows.push_back({"  " + printable(name), printable(field_of(*first, name).value_or("-")),
                      printable(field_of(*second, name).value_or("-"))});
    }
    print_table(rows);
  }
}

Status explain_key(Store& store, const std::string& key, bool json) {
  NPUKIT_ASSIGN(const KeyState state, store.why(key));
  json ? print_json(
             {{"key", key}, {"namespace", store.namespace_name()}, {"reason", to_string(state)}})
       : fmt::print("{}. {}\n", to_string(state), advice_for(state));
  return {};
}

Status explain_misses(Store& store, const WhyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  auto spaces = arguments.space ? store::collect_namespace_stats(cache->pool, &cache->space)
                                : store::collect_stats_for_misses(cache->pool);
  for (NamespaceStats& space : spaces) {
    // One that is listed by its hash cannot be opened, and has had no look-up here.
    if (auto named = store.in_namespace(space.name)) {
      NPUKIT_ASSIGN(space.recent_misses, named->explain_recent_misses());
    }
  }
  NPUKIT_ASSIGN(auto identities, store.identities());
  std::ranges::sort(identities);
  const std::vector<IdentityPair> pairs = pairs_of(identities, arguments.space);
  const std::uint64_t by_default = json ? pairs.size() : kPairsShown;
  const auto shown = std::span(pairs).first(
      std::min<std::uint64_t>(pairs.size(), arguments.limit != 0 ? arguments.limit : by_default));
  if (json) {
    Json report = {{"pool", store.pool_name()}};
    report.update(misses_json(spaces));
    report["differences"] = pairs_json(shown);
    print_json(report);
  } else {
    print_misses(spaces);
    print_pairs(shown);
    print_left_out(pairs.size() - shown.size());
  }
  return {};
}

Result<ExitStatus> run_why(const WhyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  NPUKIT_TRY(arguments.key.empty() ? explain_misses(store, arguments, json)
                                   : explain_key(store, arguments.key, json));
  return ExitStatus::Done;
}

}  // namespace

void add_why(Command store) {
  const auto arguments = std::make_shared<WhyArguments>();
  on_namespace(store.command("why", "Say why a key is a miss, or why recent look-ups missed",
                             "npukit store why\nnpukit store why block-0 --namespace team-a"),
               *arguments,
               "The namespace (default: $NPUKIT_NAMESPACE, else default, or with no KEY every one)")
      .parsed("KEY", into(arguments->key, parse_key), "The key (default: sum up the recent misses)")
      .limit(arguments->limit, "Pairs of engines to compare (default: 10, or all with --json)")
      .not_both("KEY", "--limit")
      .runs(with(arguments, run_why));
}

}  // namespace npukit::cli
