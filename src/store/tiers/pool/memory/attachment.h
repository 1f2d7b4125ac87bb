#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "base/errors.h"
#include "store/tiers/pool/index/index.h"
#include "store/tiers/pool/memory/pool_file.h"
#include "store/tiers/pool/memory/segment.h"

namespace npukit::store {

// Another process can commit the memory of a large pool within this time.
inline constexpr std::chrono::milliseconds kLifeCycleTimeout = std::chrono::minutes{2};

struct AttachOptions {
  enum class Mode { Join, JoinOrCreate, Create };

  std::string name;  // It is already resolved.
  Mode mode = Mode::JoinOrCreate;
  bool fixed_size = false;  // These two apply to a new pool.
  std::uint64_t max_objects = kDefaultMaxObjects;
};

Failure pool_destroyed(const std::string& name);
SegmentLabel label_for(const std::string& name, std::uint64_t pool_id, std::uint32_t arena);

class Attachment {
 public:
  // Returns with the pool file locked, so that the caller can give a new pool its memory before
  // anyone sees it. Call admit_others next. Without that, a new pool is removed again.
  static Result<std::unique_ptr<Attachment>> open(const AttachOptions& options);
  Attachment(PoolFile file, const PoolRecord& record, Segment index_segment, ClientId client);
  // Removes the pool if it is not kept and this was its last client.
  ~Attachment();

  Status admit_others();
  Status keep();
  // Leaves the pool with no file, and its segments to go when this client unmaps them.
  void hide();

  // Fails with Closed if the pool has been destroyed.
  [[nodiscard]] Status usable() const {
    if (index_.header.destroyed.load(std::memory_order_relaxed) == 0) return {};
    return pool_destroyed(name());
  }
  [[nodiscard]] bool is_hidden() const { return is_hidden_; }
  [[nodiscard]] bool created_pool() const { return record_.phase == PoolPhase::Creating; }
  [[nodiscard]] bool fixed_size() const {
    return record_.fixed_size != 0 || index_.header.resize.sizing.load() == Sizing::Resized;
  }
  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const PoolFile& file() const { return file_; }
  [[nodiscard]] std::uint64_t pool_id() const { return record_.pool_id; }
  [[nodiscard]] SegmentLabel arena_label(std::uint32_t arena) const;

  [[nodiscard]] Index& index() { return index_; }
  [[nodiscard]] ClientId client() const { return client_; }
  // Once false for a client, it stays false. It costs a system call.
  [[nodiscard]] bool is_alive(ClientId client) const;

  // Runs `action` with the pool file locked against other processes and this one's threads.
  template <typename Action>
  auto with_file_locked(Action action) -> decltype(action()) {
    const std::scoped_lock threads(file_mutex_);
    if (is_hidden_) return action();  // It has no file, and no other client.
    if (const Status locked = file_.lock(kLifeCycleTimeout); !locked) {
      return tl::unexpected(locked.error());
    }
    const auto unlock = [](const PoolFile* file) { file->unlock(); };
    const std::unique_ptr<const PoolFile, decltype(unlock)> processes(&file_);
    return action();
  }

 private:
  PoolFile file_;
  std::mutex file_mutex_;
  bool is_hidden_ = false;
  PoolRecord record_;  // It is as it was on attaching.
  Segment index_segment_;
  Index index_;
  ClientId client_;
};

// Returns a fresh name for a pool that will be hidden. It also removes those whose makers were
// killed before they could hide them: nobody else would ever come for those.
std::string new_private_name();

// Maps a pool's index, or says why this process cannot.
Result<Segment> attach_index(const PoolFile& file, const PoolRecord& record);

// Tells whether the pool, with this many clients, is only waiting to be removed.
bool is_stale(const PoolRecord& record, std::uint32_t clients);

// It needs the file's lock. A removal that is cut short is finished by the next process to come.
void remove_pool(const PoolFile& file, PoolRecord record);

}  // namespace npukit::store
