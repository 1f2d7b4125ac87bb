#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "store/tiers/remote/directory/publish_queue.h"

namespace npukit::store::directory {

// Tracks the members that this host holds of each group, and gives the publish queue one key for
// the group. Ranks put and lose their members at about the same time, so a group is published as
// soon as it is whole, and retracted as soon as it loses a member. Any other state is published
// only after a delay, by which time it is usually over. It is not thread-safe.
class GroupTable {
 public:
  static constexpr std::chrono::milliseconds kDelay{50};

  explicit GroupTable(PublishQueue& queue) : queue_(queue) {}

  // The key must be a member of a group.
  void apply(const Change& change, Deadline now);
  // Ends the delays that are over by then.
  void queue_due(Deadline time);
  [[nodiscard]] Deadline next_due() const {
    return delays_.empty() ? Deadline::max() : delays_.front().due;
  }
  // Members that were put by then are left out of the records.
  void hide_until(WallTime time);
  [[nodiscard]] std::vector<MemberCopy> members_of(const Digest& group) const;

  [[nodiscard]] std::uint64_t delayed() const { return delayed_; }

 private:
  struct GroupState {
    std::vector<MemberCopy> members;
    Deadline due = Deadline::max();
    bool is_queued = false;  // The queue counts it as held.
  };
  struct Delay {
    Deadline due;
    std::uint64_t group;
  };

  void publish(std::uint64_t id, GroupState& group);
  void retract(std::uint64_t id, GroupState& group);
  void delay(std::uint64_t id, GroupState& group, Deadline now);
  void end_delay(GroupState& group);

  PublishQueue& queue_;
  std::unordered_map<std::uint64_t, GroupState> groups_;  // The key is the digests' high half.
  std::deque<Delay> delays_;                              // Some have been ended early.
  std::uint64_t version_ = 0;
  WallTime hidden_until_ = 0;
  std::uint64_t delayed_ = 0;
};

}  // namespace npukit::store::directory
