#include "store/tiers/disk/backend/disk_backend.h"

#include <system_error>

#include "base/errors.h"
#include "base/log.h"
#include "store/core/indices.h"
#include "store/core/packing.h"
#include "store/core/short_waits.h"
#include "store/tiers/disk/backend/key_lister.h"
#include "store/tiers/disk/backend/restorer.h"
#include "store/tiers/disk/backend/segment_writer.h"
#include "store/tiers/disk/backend/stager.h"

namespace npukit::store::disk {
namespace {

constexpr std::uint64_t kMinBytes = 256 * kKiB;
constexpr std::uint64_t kReadingBytes = 128 * kMiB;  // They are kept for reuse.
constexpr auto kClosingTimeout = std::chrono::seconds(4);
// A disk with no more values than this drops them during a clear, and a larger one afterwards.
constexpr std::uint64_t kValuesSweptAtOnce = 16384;
constexpr int kSweepPauseFactor = 9;  // Sweeps take at most a tenth of the time.

struct SavedState {
  std::vector<std::string> clears;  // Each has the bytes of a Removal.
  std::string notes;

  void fields(auto& archive) { archive(clears, notes); }
};

class FolderBackend final : public DiskBackend {
 public:
  FolderBackend(DiskOptions options, std::unique_ptr<Folder> folder, Backend& memory)
      : memory_(memory),
        folder_(std::move(folder)),
        buffers_(options.staging_bytes + kReadingBytes),
        catalog_(std::move(options)),
        reader_(*folder_, buffers_),
        restorer_(catalog_, memory, reader_, buffers_, catalog_.overflow_bytes()),
        writer_(catalog_, memory, *folder_, reader_, buffers_),
        stager_(catalog_, memory, buffers_) {}
  ~FolderBackend() override { catalog_.close(kClosingTimeout); }

  Status start() {
    auto saved = unpack<SavedState>(folder_->state());
    notes_ = std::move(saved.notes);
    NPUKIT_TRY(writer_.load());
    const std::uint64_t space = folder_->free_bytes() + stats().used_bytes;
    if (space < catalog_.capacity()) {
      log(LogLevel::Warning,
          "the disk folder {} has space for {} of its {}, and writing stops there", folder_->path(),
          format_size(space), format_size(catalog_.capacity()));
    }
    try {
      reader_.start();
      writer_.start();
      stager_.start();
    } catch (const std::system_error& error) {
      return fail_errno(error.code().value(), "start the disk's threads");
    }
    // The last agent may have ended before it had swept. Its clock may have been ahead of this one,
    // so its clears must be done and forgotten before any new value comes.
    if (saved.clears.empty()) return {};
    for (const std::string& bytes : saved.clears) {
      if (const auto removal = Removal::parse(bytes)) catalog_.clear(*removal);
    }
    NPUKIT_TRY(catalog_.sweep());
    catalog_.forget_clears();
    return save_state();
  }

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override {
    auto infos = memory_.describe(keys);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (infos[i]) continue;
      if (const auto entry = catalog_.find(Digest::of(keys[i]))) infos[i] = entry->info();
    }
    return infos;
  }

  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override {
    auto held = memory_.hold(keys, purpose);
    // Asks a source for the keys that are still missing and that the disk knows.
    const auto fill_from = [&](const auto& source) {
      const auto missing = indices_where(keys.size(), [&](std::uint32_t i) {
        return !held[i] && catalog_.knows(Digest::of(keys[i]));
      });
      if (missing.empty()) return false;
      scatter(source(pick(keys, missing)), missing, held);
      return true;
    };
    const bool tried = fill_from([&](Keys missing) {
      const ShortWaits short_waits;
      restorer_.restore(missing, purpose);
      return memory_.hold(missing, purpose);
    });
    if (tried)
      fill_from([&](Keys missing) { return restorer_.read_into_buffers(missing, purpose); });
    return held;
  }

  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override {
    return memory_.reserve(keys, sizes);
  }
  std::vector<Status> commit(std::span<const Incoming> values) override {
    return memory_.commit(values);
  }
  Listing list(Keys keys, std::uint64_t page) override {
    return page >= kDiskPage ? list_page(*folder_, catalog_, page) : memory_.list(keys, page);
  }
  [[nodiscard]] std::uint64_t capacity() const override { return memory_.capacity(); }

  std::vector<Status> act(Action action, Keys keys) override {
    switch (action) {
      case Action::Prefetch: {
        const ShortWaits short_waits;
        return restorer_.restore(keys, Purpose::Read);
      }
      case Action::Evict:
        return evict(keys);
      case Action::Explain:
        return explain(keys);
      default:
        return memory_.act(action, keys);
    }
  }

  // Memory goes first: after that no stager can find the value, and the catalog cancels the rest.
  std::vector<Status> remove(Removals removals, RemovalScope scope) override {
    auto commit_lock = restorer_.lock_commits();
    std::vector<Status> statuses = memory_.remove(removals, scope);
    if (const Status durable = erase(removals, statuses, std::move(commit_lock)); !durable) {
      statuses.assign(removals.size(), durable);
    }
    return statuses;
  }

  Status forget(Removals removals) override {
    std::vector<Status> statuses(removals.size());
    return erase(removals, statuses, restorer_.lock_commits());
  }

  std::vector<Status> retain(Keys keys, std::chrono::milliseconds duration) override {
    // The values that are in memory must not be evicted for those that come back.
    const auto pins = memory_.hold(keys, Purpose::Internal);
    std::vector<Status> restored(keys.size());
    if (duration.count() != 0) restored = restorer_.restore(keys, Purpose::Internal);
    std::vector<Status> statuses = memory_.retain(keys, duration);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (is_miss(statuses[i]) && catalog_.knows(Digest::of(keys[i]))) {
        statuses[i] = duration.count() == 0 || !restored[i]
                          ? restored[i]
                          : fail(ErrorCode::NoSpace, "the values do not fit in memory together");
      }
    }
    return statuses;
  }

  void stored(std::string key, const CopyInfo& copy) override {
    if (key.empty() || key.size() > kMaxFullKeyBytes) return;
    const Digest digest = Digest::of(key);
    catalog_.add_write({std::move(key), digest, copy.size, copy.serial, copy.put_at});
  }

  void set_limits(std::map<NamespaceId, DiskLimits> limits) override {
    catalog_.set_limits(std::move(limits));
  }

  void sweep() override {
    const std::scoped_lock lock(sweep_mutex_);
    const Deadline start = Clock::now();
    if (start < next_sweep_ || !catalog_.sweep_is_due()) return;
    std::ignore = catalog_.sweep();  // The writer keeps what it could not erase, and tries again.
    next_sweep_ = Clock::now() + kSweepPauseFactor * (Clock::now() - start);
  }

  [[nodiscard]] std::string notes() const override {
    const std::scoped_lock lock(state_mutex_);
    return notes_;
  }
  Status set_notes(std::string notes) override {
    {
      const std::scoped_lock lock(state_mutex_);
      notes_ = std::move(notes);
    }
    return save_state();
  }
  [[nodiscard]] std::map<NamespaceId, DiskUsage> usage() const override { return catalog_.usage(); }
  [[nodiscard]] DiskStats stats() const override { return catalog_.stats(); }

 private:
  Status erase(Removals removals, std::span<Status> statuses,
               std::unique_lock<std::mutex> commit_lock) {
    bool has_cleared = false;
    for (std::size_t i = 0; i < removals.size(); ++i) {
      if (removals[i].of != Removal::Of::Key) {
        catalog_.clear(removals[i]);
        has_cleared = true;
      } else if (catalog_.remove(removals[i]) && is_miss(statuses[i])) {
        statuses[i] = {};
      }
    }
    commit_lock.unlock();
    if (!has_cleared) return catalog_.wait_for_removals();
    const std::unique_lock sweeping(sweep_mutex_, std::try_to_lock);
    if (sweeping && stats().objects <= kValuesSweptAtOnce) return catalog_.sweep();
    NPUKIT_TRY(save_state());
    return std::ranges::count(removals, Removal::Of::Key, &Removal::of) == 0
               ? Status{}
               : catalog_.wait_for_removals();
  }

  std::vector<Status> explain(Keys keys) {
    std::vector<Status> answers = memory_.act(Action::Explain, keys);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (catalog_.find(Digest::of(keys[i]))) answers[i] = {};
    }
    return answers;
  }

  Status save_state() {
    const std::scoped_lock lock(state_mutex_);
    SavedState state{.notes = notes_};
    for (const Removal& clear : catalog_.clears()) state.clears.emplace_back(clear.bytes());
    return folder_->set_state(pack(std::move(state)));
  }

  // Returns the entry of each value, once it is on disk.
  std::vector<Result<CatalogEntry>> save(Keys keys) {
    std::vector<Result<CatalogEntry>> saved(keys.size());
    std::vector<bool> is_new(keys.size());
    const auto in_memory = memory_.describe(keys);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const Digest digest = Digest::of(keys[i]);
      if (in_memory[i]) {
        PendingWrite pending{std::string(keys[i]), digest, in_memory[i]->size, in_memory[i]->serial,
                             in_memory[i]->put_at};
        if (catalog_.claim(pending)) stager_.stage({&pending, 1});
        is_new[i] = catalog_.find(digest).value_or(CatalogEntry{}).staged != nullptr;
      } else if (!catalog_.find(digest)) {
        saved[i] = no_such_key();
      }
    }
    std::vector<std::uint64_t> segments;
    for (std::size_t i = keys.size(); i-- > 0;) {  // Later values can push earlier ones out.
      if (saved[i]) saved[i] = catalog_.wait_until_written(Digest::of(keys[i]));
      if (!saved[i]) continue;
      if (segments.empty() || segments.back() != saved[i]->place.segment) {
        segments.push_back(saved[i]->place.segment);
      }
      // An older copy is read back before it is called saved. That drops it if it is damaged.
      if (!is_new[i]) restorer_.read_into_buffers(keys.subspan(i, 1), Purpose::Internal);
    }
    const Status inspected = catalog_.inspect(segments);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!saved[i]) continue;
      if (!inspected) {
        saved[i] = Failure(inspected.error());
      } else if (!catalog_.knows(Digest::of(keys[i]))) {
        saved[i] = fail(in_memory[i] ? ErrorCode::Corrupt : ErrorCode::NotFound,
                        "the value's copy in {} has been lost", folder_->path());
      } else {
        saved[i] = catalog_.wait_until_written(Digest::of(keys[i]));  // It may be staged again.
      }
    }
    return saved;
  }

  std::vector<Status> evict(Keys keys) {
    const DiskStats before = stats();
    std::vector<Result<CatalogEntry>> saved = save(keys);
    // The first try may only have found out that files are lost, or that the folder is back. If
    // no write has failed, it may have met a value that was being removed or replaced.
    if (const DiskStats now = stats();
        now.write_errors == before.write_errors || now.damaged != before.damaged ||
        now.losses != before.losses ||
        (before.state == DiskState::Missing && now.state != before.state)) {
      const auto failed = indices_where(keys.size(), [&](std::uint32_t i) { return !saved[i]; });
      if (!failed.empty()) scatter(save(pick(keys, failed)), failed, saved);
    }
    std::vector<Status> statuses;
    statuses.reserve(keys.size());
    for (const Result<CatalogEntry>& entry : saved)
      statuses.push_back(entry.map([](const CatalogEntry&) {}));

    const auto after = memory_.describe(keys);
    // A value that came in meanwhile stays.
    const auto written = indices_where(keys.size(), [&](std::uint32_t i) {
      return statuses[i] && after[i] && after[i]->serial == saved[i]->serial;
    });
    std::vector<Removal> moved;
    moved.reserve(written.size());
    for (const std::uint32_t i : written) {
      moved.push_back(Removal::of_key(Digest::of(keys[i]), after[i]->put_at));
    }
    std::vector<Status> removed = memory_.remove(moved, RemovalScope::Memory);
    for (std::size_t at = 0; at < removed.size(); ++at) {
      if (!is_miss(removed[at])) statuses[written[at]] = std::move(removed[at]);
    }
    return statuses;
  }

  Backend& memory_;
  std::unique_ptr<Folder> folder_;
  Buffers buffers_;
  Catalog catalog_;
  ValueReader reader_;
  Restorer restorer_;
  SegmentWriter writer_;
  Stager stager_;
  std::mutex sweep_mutex_;
  Deadline next_sweep_;
  mutable std::mutex state_mutex_;
  std::string notes_;
};

}  // namespace
}  // namespace npukit::store::disk

namespace npukit::store {

Status DiskBackend::check_size(std::uint64_t bytes) {
  if (bytes >= disk::kMinBytes) return {};
  return fail(ErrorCode::InvalidArgument, "the disk's size is at least {}, and {} was given",
              format_size(disk::kMinBytes), format_size(bytes));
}

Result<std::unique_ptr<DiskBackend>> DiskBackend::open(DiskOptions options, Backend& memory) {
  if (options.folder.empty()) return fail(ErrorCode::InvalidArgument, "the disk needs a folder");
  NPUKIT_TRY(check_size(options.bytes));
  NPUKIT_ASSIGN(auto folder, disk::Folder::open(options.folder, options.direct));
  auto tier = std::make_unique<disk::FolderBackend>(std::move(options), std::move(folder), memory);
  NPUKIT_TRY(tier->start());
  return tier;
}

}  // namespace npukit::store
