#include "store/cache/draft_state.h"

#include <cstring>

namespace npukit::store {
namespace {

void zero(std::span<std::byte> run) { std::memset(run.data(), 0, run.size()); }

}  // namespace

DraftState::DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key,
                       EntryId reserved)
    : pool(owner.shared_from_this()),
      space(std::move(key_space)),
      key(value_key),
      size(owner.index.entries[reserved].size.load()),
      serial(owner.index.entries[reserved].stamp.load().serial()),
      entry(reserved) {}

DraftState::DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key,
                       Buffer memory, std::uint64_t value_serial)
    : pool(owner.shared_from_this()),
      space(std::move(key_space)),
      key(value_key),
      size(memory.bytes().size()),
      serial(value_serial),
      buffer(std::move(memory)) {}

DraftState::DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key,
                       std::uint64_t value_size, Found existing)
    : pool(owner.shared_from_this()),
      space(std::move(key_space)),
      key(value_key),
      size(value_size),
      serial(existing.stamp.serial()),
      existing_value(existing),
      phase_(Phase::Stored) {}

// The next sweep frees the space, so this needs no lock.
DraftState::~DraftState() {
  if (entry == 0 || phase_ == Phase::Stored || pool->inherited()) return;
  pool->index.entries.set_state(entry, EntryState::Abandoned);
  pool->held_pins.remove(entry);
}

Status DraftState::begin_write(bool from_device) {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::Open) return fail(ErrorCode::Closed, "the draft has been committed");
  ++writes_;
  if (from_device && device_writes_++ == 0 && entry != 0) {
    pool->index.entries[entry].device_writing.store(true);
  }
  return {};
}

void DraftState::end_write(Range range, bool from_device, const DeviceCopier::Fault* fault) {
  const std::scoped_lock lock(mutex_);
  fault == nullptr ? written_.insert(range) : written_.erase(range);
  has_failed_ = has_failed_ || fault != nullptr;
  const bool has_stopped = fault == nullptr || !fault->may_be_in_flight;
  if (from_device && has_stopped && --device_writes_ == 0 && entry != 0) {
    pool->index.entries[entry].device_writing.store(false);
  }
  if (--writes_ == 0) changed_.notify_all();
}

void DraftState::note_refused_write() {
  const std::scoped_lock lock(mutex_);
  has_failed_ = true;
}

template <typename Visit>
void DraftState::visit_runs(std::span<const MappedArena> arenas, Range range, Visit visit) const {
  if (entry == 0) {
    visit(buffer.bytes().subspan(range.offset, range.size));
    return;
  }
  for_each_run(pool->index, arenas, entry, range,
               [&](std::uint32_t, std::span<std::byte> run) { visit(run); });
}

void DraftState::forget_writes() {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::Open) return;
  written_ = {};
  has_failed_ = false;
}

RangeSet DraftState::written() {
  const std::scoped_lock lock(mutex_);
  return written_;
}

bool DraftState::is_covered() {
  const std::scoped_lock lock(mutex_);
  return written_.covers(size);
}

bool DraftState::has_failed_write() {
  const std::scoped_lock lock(mutex_);
  return has_failed_;
}

Result<std::vector<ConstPiece>> DraftState::bytes_of(Range range) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return writes_ == 0 && phase_ != Phase::Committing; });
  if (phase_ != Phase::Open) return fail(ErrorCode::Closed, "the draft has been committed");
  NPUKIT_ASSIGN(const auto arenas, pool->arenas.current());
  std::vector<ConstPiece> pieces;
  visit_runs(arenas, range,
             [&](std::span<std::byte> run) { pieces.push_back({run.data(), run.size()}); });
  return pieces;
}

Result<bool> DraftState::begin_commit(Gaps gaps) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return writes_ == 0 && phase_ != Phase::Committing; });
  if (phase_ == Phase::Stored) return false;
  if (device_writes_ != 0) {
    return fail(ErrorCode::Device, "a device that failed may still be writing to the draft");
  }
  NPUKIT_TRY(fill_gaps(gaps));
  phase_ = Phase::Committing;
  return true;
}

Status DraftState::fill_gaps(Gaps gaps) {
  if (gaps == Gaps::None) return {};
  NPUKIT_ASSIGN(const auto arenas, pool->arenas.current());
  for (const Range gap : written_.gaps(size)) {
    if (gaps == Gaps::Refuse || has_failed_) {
      return fail(ErrorCode::InvalidArgument,
                  "the value is not whole: {} bytes at offset {} of its {} were not written",
                  gap.size, gap.offset, size);
    }
    visit_runs(arenas, gap, zero);
  }
  return {};
}

void DraftState::end_commit(bool spent) {
  const std::scoped_lock lock(mutex_);
  phase_ = spent ? Phase::Stored : Phase::Open;
  if (spent && entry != 0) pool->held_pins.remove(entry);
  changed_.notify_all();
}

}  // namespace npukit::store
