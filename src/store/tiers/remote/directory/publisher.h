// This thread writes this host's records to the directory and deletes them, in order.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "store/tiers/remote/directory/group_table.h"
#include "store/tiers/remote/directory/shard_links.h"

namespace npukit::store::directory {

// It is thread-safe.
class Publisher {
 public:
  Publisher();
  ~Publisher();

  void update(std::span<const Change> changes);
  bool flush(Deadline deadline);
  [[nodiscard]] RegistrarStats stats() const;

  // The incarnation must have its lease. Under a new one, every key is sent again. Under a
  // new map, only the keys of the slots whose stamp has changed are.
  void resume(const DirectoryServer& server, std::shared_ptr<const ShardMap> map,
              Incarnation incarnation);
  // Sends nothing, and fails every flush, until resume().
  void pause();
  void follow(const SyncStatus& sync);
  // Returns once why a batch failed on a directory of one server. The incarnation must end then.
  std::optional<Error> take_failure();

 private:
  // Says what a shard takes for now.
  struct Intake {
    bool is_paused = false;
    bool is_full = false;
    std::string failure;  // It stays until a batch goes through.
    std::size_t unchecked =
        SIZE_MAX / 2;  // It has had so many additions since its memory was read.
  };

  void run(const std::stop_token& stop);
  void take_new_route();
  void retry();
  void note_problems();
  [[nodiscard]] std::uint64_t listed_keys() const;
  [[nodiscard]] Deadline next_wake_up() const;
  Status send(Incarnation incarnation, WallTime clock_offset);
  Status read_replies(ShardLinks::Link& link, Intake& intake);
  void set_full(const ShardLinks::Link& link, Intake& intake, bool is_full);
  void warn(const std::string& problem);
  void change_incarnation(Incarnation incarnation);

  mutable std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  PublishQueue queue_;
  GroupTable groups_{queue_};
  DirectoryServer server_;
  std::shared_ptr<const ShardMap> map_;
  bool has_new_route_ = false;
  Incarnation incarnation_ = 0;
  std::stop_source ended_;  // It interrupts the batch of an incarnation that is over.
  bool paused_ = true;
  WallTime clock_offset_ = 0;
  std::optional<Error> failure_;
  Incarnation failed_incarnation_ = 0;  // It is the last to have a batch fail.
  std::uint64_t in_flight_ = 0;
  std::uint64_t keys_in_flight_ = 0;  // They are being added.
  std::string shard_problem_;
  std::string full_problem_;
  std::uint64_t publications_ = 0;

  // Only the thread uses these.
  ShardLinks links_;
  std::vector<Intake> intakes_;  // There is one for each link.
  std::vector<std::uint64_t> stamps_ = std::vector<std::uint64_t>(kSlots);
  std::vector<Outgoing> batch_;
  std::vector<std::uint32_t> doubtful_;  // These index the batch.
  bool must_send_again_ = false;
  Deadline retry_at_ = Deadline::max();
  Deadline quiet_until_;
  std::jthread thread_;
};

}  // namespace npukit::store::directory
