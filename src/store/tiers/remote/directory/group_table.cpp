#include "store/tiers/remote/directory/group_table.h"

namespace npukit::store::directory {
namespace {

WallTime put_time(const MemberCopy& member) { return member.info.put_at; }

}  // namespace

void GroupTable::apply(const Change& change, Deadline now) {
  const std::uint64_t id = change.key.high;
  GroupState& group = groups_[id];
  std::vector<MemberCopy>& members = group.members;
  const auto member = std::ranges::find(members, change.key.low, &MemberCopy::key);
  if (!change.info) {
    if (member != members.end()) {
      members.erase(member);
      retract(id, group);
      if (!members.empty()) delay(id, group, now);
    }
    if (members.empty()) groups_.erase(id);
    return;
  }

  // A value that only moves between memory and disk is found through its old record too.
  const bool is_new = member == members.end() || member->info.put_at != change.info->put_at;
  if (member == members.end()) {
    members.push_back({change.key.low, *change.info});
  } else if (std::exchange(member->info, *change.info) == *change.info) {
    return;
  }
  if (is_new && members.size() >= change.key.group_size()) return publish(id, group);
  delay(id, group, now);
}

void GroupTable::queue_due(Deadline time) {
  for (; !delays_.empty() && delays_.front().due <= time; delays_.pop_front()) {
    const auto [due, id] = delays_.front();
    const auto group = groups_.find(id);
    if (group != groups_.end() && group->second.due == due) publish(id, group->second);
  }
}

void GroupTable::hide_until(WallTime time) {
  const WallTime before = std::exchange(hidden_until_, time);
  if (before <= time) return;
  for (auto& [id, group] : groups_) {
    if (put_time(std::ranges::min(group.members, {}, put_time)) <= before) publish(id, group);
  }
}

std::vector<MemberCopy> GroupTable::members_of(const Digest& group) const {
  std::vector<MemberCopy> members = groups_.at(group.high).members;
  if (hidden_until_ != 0) {
    std::erase_if(members, [&](const MemberCopy& one) { return put_time(one) <= hidden_until_; });
  }
  return members;
}

// A new serial makes the queue send the group again, and the time hides it only if all of it is.
void GroupTable::publish(std::uint64_t id, GroupState& group) {
  end_delay(group);
  group.is_queued = true;
  const WallTime latest = put_time(std::ranges::max(group.members, {}, put_time));
  queue_.apply(
      {{0, id}, CopyInfo{.size = group.members.size(), .serial = ++version_, .put_at = latest}});
}

void GroupTable::retract(std::uint64_t id, GroupState& group) {
  if (group.members.empty()) end_delay(group);
  if (!std::exchange(group.is_queued, false)) return;
  queue_.apply({{0, id}, std::nullopt});
}

void GroupTable::delay(std::uint64_t id, GroupState& group, Deadline now) {
  if (group.due != Deadline::max()) return;
  group.due = now + kDelay;
  delays_.push_back({group.due, id});
  ++delayed_;
}

void GroupTable::end_delay(GroupState& group) {
  if (std::exchange(group.due, Deadline::max()) != Deadline::max()) --delayed_;
}

}  // namespace npukit::store::directory
