#include "store/tiers/remote/directory/member_list.h"

#include "base/random.h"
#include "base/text.h"

namespace npukit::store::directory {
namespace {

constexpr std::string_view kHostsKey = "npk2:{c}:hosts";
constexpr std::string_view kResumableKey = "npk2:{c}:resumable";
constexpr std::string_view kNameKey = "npk2:{c}:name";

// The name and the address follow. Readers ignore whatever comes after those.
struct HostRecordHead {
  Incarnation incarnation;
  std::uint64_t pool_id;
  std::uint64_t host_id;
  LogPosition position;
  HostUsage usage;
  std::uint32_t rank;
  std::uint16_t name_bytes;
  std::uint16_t address_bytes;
};

std::string host_key(Incarnation incarnation) {
  return fmt::format("{}{{c}}:host:{:020}", kPrefix, incarnation);
}

std::vector<Incarnation> incarnations_in(std::span<const Value> names) {
  std::vector<Incarnation> found;
  for (const Value& name : names) {
    const Incarnation incarnation = parse_integer<Incarnation>(name.text).value_or(0);
    if (incarnation != 0 && name.text[0] != '0') found.push_back(incarnation);
  }
  return found;
}

}  // namespace

void add_new_version(Commands& commands, std::string_view key) {
  commands.add({"SET", key, fmt::format("{:016x}", random_id())});
}

std::string encode_host(const Member& member) {
  const HostRecord& host_record = member.host_record;
  const HostRecordHead head{host_record.incarnation,
                            host_record.pool_id,
                            member.host_id,
                            member.position,
                            host_record.usage,
                            host_record.rank,
                            static_cast<std::uint16_t>(host_record.name.size()),
                            static_cast<std::uint16_t>(host_record.address.size())};
  return std::string(bytes_of(head)) + host_record.name + host_record.address;
}

std::optional<Member> decode_host(std::string_view bytes, Incarnation incarnation) {
  if (bytes.size() < sizeof(HostRecordHead)) return std::nullopt;
  const auto head = read_struct<HostRecordHead>(bytes);
  bytes.remove_prefix(sizeof head);
  if (head.incarnation != incarnation || head.rank >= kMaxHosts ||
      head.name_bytes > kMaxNameBytes || head.address_bytes > kMaxAddressBytes ||
      std::cmp_less(bytes.size(), head.name_bytes + head.address_bytes)) {
    return std::nullopt;
  }
  return Member{
      {incarnation, head.rank, head.pool_id, std::string(bytes.substr(0, head.name_bytes)),
       std::string(bytes.substr(head.name_bytes, head.address_bytes)), head.usage},
      head.host_id,
      head.position};
}

const Member* MemberList::find(Incarnation incarnation) const {
  for (const Member& member : live) {
    if (member.host_record.incarnation == incarnation) return &member;
  }
  return nullptr;
}

Result<MemberList> read_members(RedisConnection& connection, Deadline deadline) {
  // The version comes first, so that a change in the midst of this is noticed by the next poll.
  Commands commands{{"MGET", kVersionKey}, {"SMEMBERS", kHostsKey}};
  NPUKIT_TRY(connection.run(commands, deadline));
  NPUKIT_ASSIGN(const auto head, connection.items(0, 1));
  NPUKIT_ASSIGN(const auto names, connection.items(1));
  MemberList members{std::string(head[0].text)};
  const std::vector<Incarnation> known = incarnations_in(names);
  if (known.empty()) return members;

  commands.clear();
  commands.begin("MGET", known.size());
  for (const Incarnation incarnation : known) commands.argument(host_key(incarnation));
  NPUKIT_TRY(connection.run(commands, deadline));
  NPUKIT_ASSIGN(const auto host_records, connection.items(0, known.size()));
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (auto member = decode_host(host_records[i].text, known[i])) {
      members.live.push_back(std::move(*member));
    } else {
      members.departed.push_back(known[i]);
    }
  }
  std::ranges::sort(members.live, {}, [](const Member& member) { return member.host_record.rank; });
  return members;
}

Result<std::vector<Incarnation>> read_resumable(RedisConnection& connection) {
  NPUKIT_TRY(connection.run({{"SMEMBERS", kResumableKey}}, default_deadline()));
  return connection.items(0).map(incarnations_in);
}

Status forbid_resuming(RedisConnection& connection, std::span<const Incarnation> departed) {
  Commands commands;
  for (const Incarnation old : departed) commands.add({"SREM", kResumableKey, std::to_string(old)});
  return connection.run(commands, default_deadline());
}

Result<Heartbeat> take_heartbeat(RedisConnection& connection, const Member* to_renew,
                                 const Member* neighbour, std::chrono::milliseconds lease) {
  Commands commands{{"MGET", kVersionKey, kLogVersionKey, kSettingsVersionKey}};
  if (neighbour != nullptr) commands.add({"PTTL", host_key(neighbour->host_record.incarnation)});
  if (to_renew != nullptr) {
    commands.add({"SET", host_key(to_renew->host_record.incarnation), encode_host(*to_renew), "PX",
                  std::to_string(lease.count()), "XX"});
  }
  NPUKIT_TRY(connection.run(commands, default_deadline()));
  NPUKIT_ASSIGN(const auto head, connection.items(0, 3));
  Heartbeat heartbeat{.renewed = connection.reply(commands.count() - 1)[0].kind != Value::Kind::Nil,
                      .version = std::string(head[0].text),
                      .log_version = std::string(head[1].text),
                      .settings_version = std::string(head[2].text),
                      .neighbours_lease = lease};
  if (neighbour != nullptr) {
    heartbeat.neighbours_lease = std::chrono::milliseconds(connection.reply(1)[0].number);
  }
  return heartbeat;
}

Status watch_members(RedisConnection& connection) {
  return connection.run({{"UNWATCH"}, {"WATCH", kHostsKey, kResumableKey}}, default_deadline());
}

Result<bool> add_member(RedisConnection& connection, const Member& member,
                        std::span<const Incarnation> replaced, std::chrono::milliseconds lease,
                        bool is_resumable) {
  const std::string own = std::to_string(member.host_record.incarnation);
  // A host that may not publish keys learns it here, and is never registered.
  constexpr std::string_view kProbeKey = "npk2:{c}:probe";
  Commands commands{{"MULTI"}, {"HSET", kProbeKey, "", ""}, {"HDEL", kProbeKey, ""}};
  for (const Incarnation old : replaced) {
    commands.add({"DEL", host_key(old)});
    commands.add({"SADD", kHostsKey, std::to_string(old)});
    commands.add({"SREM", kResumableKey, std::to_string(old)});
  }
  // Adding a member that is there already would not tell other joiners that its rank is taken.
  commands.add({"SREM", kHostsKey, own});
  commands.add({"SADD", kHostsKey, own});
  if (is_resumable) commands.add({"SADD", kResumableKey, own});
  commands.add({"SET", host_key(member.host_record.incarnation), encode_host(member), "PX",
                std::to_string(lease.count())});
  add_new_version(commands);
  commands.add({"EXEC"});
  NPUKIT_TRY(connection.run(commands, default_deadline()));
  return connection.committed();
}

Status claim_cluster_name(RedisConnection& connection, const std::string& name) {
  NPUKIT_TRY(
      connection.run({{"SET", kNameKey, name, "NX"}, {"MGET", kNameKey}}, default_deadline()));
  NPUKIT_ASSIGN(const auto recorded, connection.items(1, 1));
  if (recorded[0].text == name) return {};
  return fail(ErrorCode::InvalidArgument,
              "the directory at {} belongs to cluster '{}', and this host was given the name '{}'",
              endpoint_of(connection.server()), recorded[0].text, name);
}

Status announce_change(RedisConnection& connection) {
  Commands commands;
  add_new_version(commands);
  return connection.run(commands, default_deadline());
}

Status remove_member(RedisConnection& connection, Incarnation incarnation, Deadline deadline) {
  Commands commands{{"DEL", host_key(incarnation)}};
  add_new_version(commands);
  return connection.run(commands, deadline);
}

Status forget_departed(RedisConnection& connection, std::span<const Incarnation> swept) {
  if (swept.empty()) return {};
  Commands commands;
  for (const Incarnation old : swept) commands.add({"SREM", kHostsKey, std::to_string(old)});
  add_new_version(commands);
  return connection.run(commands, default_deadline());
}

}  // namespace npukit::store::directory
