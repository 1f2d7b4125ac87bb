#include "store/tiers/remote/directory/shared_settings.h"

#include <map>

#include "store/core/packing.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

constexpr std::string_view kSettingsKey = "npk2:{c}:namespaces";
constexpr std::string_view kIdentitiesKey = "npk2:{c}:identities";
constexpr std::size_t kMaxIdentities = 256;
// A host that has been away for longer can bring back a limit that was lifted meanwhile.
constexpr WallTime kLiftedLimitKeptNs = to_ns(std::chrono::days{30});

template <typename Record>
Result<std::vector<Record>> read_all(RedisConnection& connection, std::string_view key,
                                     Deadline deadline) {
  NPUKIT_TRY(connection.run({{"HVALS", key}}, deadline));
  NPUKIT_ASSIGN(const auto values, connection.items(0));
  std::vector<Record> records;
  for (const Value& value : values) records.push_back(unpack<Record>(value.text));
  return records;
}

std::string field_of(const IdentityRecord& identity) {
  return std::string(bytes_of(Digest::of({0, pack(identity.texts)})));
}

}  // namespace

// Two hosts can overwrite each other here. The new version makes both look again.
Status exchange_settings(RedisConnection& connection, RegistrarListener& listener, WallTime now) {
  NPUKIT_ASSIGN(const auto stored,
                read_all<NamespaceSettings>(connection, kSettingsKey, default_deadline()));
  const auto is_obsolete = [now](const NamespaceSettings& settings) {
    return !settings.has_limits() && settings.changed_at() < now - kLiftedLimitKeptNs;
  };
  Commands commands;
  std::map<std::string, NamespaceSettings> shared;
  for (const NamespaceSettings& settings : stored) {
    listener.merge(settings);
    shared[settings.name] = settings;
    if (is_obsolete(settings)) commands.add({"HDEL", kSettingsKey, settings.name});
  }
  for (const NamespaceSettings& own : listener.settings()) {
    NamespaceSettings& merged =
        shared.try_emplace(own.name, NamespaceSettings{own.name}).first->second;
    if (!merged.merge(own) || is_obsolete(merged)) continue;
    commands.add({"HSET", kSettingsKey, merged.name, pack(merged)});
  }
  if (commands.count() == 0) return {};
  add_new_version(commands, kSettingsVersionKey);
  return connection.run(commands, default_deadline());
}

Status write_identities(RedisConnection& connection, std::span<const IdentityRecord> identities) {
  if (identities.empty()) return {};
  Commands commands;
  for (const IdentityRecord& identity : identities) {
    commands.add({"HSET", kIdentitiesKey, field_of(identity), pack(identity)});
  }
  commands.add({"HLEN", kIdentitiesKey});
  NPUKIT_TRY(connection.run(commands, default_deadline()));
  if (std::cmp_less_equal(connection.reply(identities.size())[0].number, kMaxIdentities)) return {};

  NPUKIT_ASSIGN(auto all, read_identities(connection, default_deadline()));
  if (all.size() <= kMaxIdentities) return {};
  std::ranges::sort(all, std::greater{}, &IdentityRecord::recorded_at);
  commands.clear();
  for (const IdentityRecord& old : std::span(all).subspan(kMaxIdentities)) {
    commands.add({"HDEL", kIdentitiesKey, field_of(old)});
  }
  return connection.run(commands, default_deadline());
}

Result<std::vector<IdentityRecord>> read_identities(RedisConnection& connection,
                                                    Deadline deadline) {
  return read_all<IdentityRecord>(connection, kIdentitiesKey, deadline);
}

}  // namespace npukit::store::directory
