#include "store/tiers/disk/backend/restorer.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/log.h"

namespace npukit::store::disk {
namespace {

constexpr std::uint64_t kOwnSerialBit = std::uint64_t{1} << 63;

bool is_error(const Status& status, ErrorCode code) {
  return !status && status.error().code == code;
}

}  // namespace

Restorer::Restorer(Catalog& catalog, Backend& memory, ValueReader& reader, Buffers& buffers,
                   std::uint64_t overflow_bytes)
    : catalog_(catalog),
      memory_(memory),
      reader_(reader),
      buffers_(buffers),
      overflow_limit_(overflow_bytes),
      overflow_bytes_(std::make_shared<std::atomic<std::uint64_t>>(0)) {}

// A caller waits for others only while it has no claim, so two cannot wait for each other.
std::vector<Status> Restorer::restore(Keys keys, Purpose purpose) {
  std::vector<Status> statuses(keys.size());
  std::vector<std::size_t> left(keys.size());
  std::iota(left.begin(), left.end(), 0);
  while (!left.empty()) {
    std::vector<std::size_t> ours;
    std::vector<std::string_view> claimed;
    std::unique_lock lock(claims_mutex_);
    claims_ended_.wait(lock, [&] {
      std::erase_if(left, [&](std::size_t i) {
        if (!claims_.insert(keys[i]).second) return false;
        ours.push_back(i);
        claimed.push_back(keys[i]);
        return true;
      });
      return !ours.empty();
    });
    lock.unlock();
    const auto end_claims = [&](void*) {
      const std::scoped_lock ending(claims_mutex_);
      for (const std::string_view key : claimed) claims_.erase(key);
      claims_ended_.notify_all();
    };
    const std::unique_ptr<void, decltype(end_claims)> guard(this, end_claims);
    std::vector<Status> restored = restore_claimed(claimed, purpose);
    for (std::size_t i = 0; i < ours.size(); ++i) statuses[ours[i]] = std::move(restored[i]);
  }
  return statuses;
}

std::vector<Status> Restorer::restore_claimed(Keys keys, Purpose purpose) {
  std::vector<Status> statuses(keys.size());
  const auto in_memory = memory_.describe(keys);
  std::vector<std::size_t> on_disk;
  std::vector<Read> candidates;
  std::vector<std::string_view> names;
  std::vector<std::uint64_t> sizes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (in_memory[i]) continue;
    const Digest digest = Digest::of(keys[i]);
    if (auto entry = catalog_.find(digest)) {
      on_disk.push_back(i);
      names.push_back(keys[i]);
      sizes.push_back(entry->size);
      candidates.push_back({keys[i], digest, std::move(*entry)});
    } else {
      statuses[i] = no_such_key();
    }
  }
  if (candidates.empty()) return statuses;

  std::vector<Result<Incoming>> reserved = memory_.reserve(names, sizes);
  std::vector<std::size_t> positions;
  std::vector<Read> reads;
  std::vector<Incoming> reservations;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (reserved[i]) {
      positions.push_back(on_disk[i]);
      candidates[i].into = reserved[i]->pieces;
      reserved[i]->put_at = candidates[i].entry.put_at;
      reads.push_back(std::move(candidates[i]));
      reservations.push_back(std::move(*reserved[i]));
    } else if (reserved[i].error().code == ErrorCode::NoSpace && !reservations.empty()) {
      statuses[on_disk[i]] =
          fail(ErrorCode::NoSpace, "the {} values do not fit in memory together: {}",
               candidates.size(), reserved[i].error().message);
    } else if (reserved[i].error().code != ErrorCode::AlreadyExists) {
      statuses[on_disk[i]] = Failure(std::move(reserved[i].error()));
    }
  }
  if (reads.empty()) return statuses;
  read_and_check(reads);
  commit(reads, reservations, purpose);
  for (std::size_t i = 0; i < reads.size(); ++i)
    statuses[positions[i]] = std::move(reads[i].status);
  return statuses;
}

void Restorer::read_and_check(std::span<Read> reads) {
  reader_.read(reads);
  for (Read& read : reads) {
    while (is_error(read.status, ErrorCode::Corrupt)) {
      auto now = catalog_.find(read.digest);
      if (now && now->place == read.entry.place) {
        log(LogLevel::Info, "{}", read.status.error().message);
        catalog_.note_damaged(read.digest, read.entry);
        read.status = fail(ErrorCode::NotFound, "{}", read.status.error().message);
      } else if (now && now->size == read.entry.size) {  // It has moved.
        read.entry = std::move(*now);
        read.status = {};
        reader_.read({&read, 1});
      } else {
        read.status = no_such_key();
      }
    }
  }
}

void Restorer::commit(std::span<Read> reads, std::span<Incoming> reservations, Purpose purpose) {
  const std::scoped_lock lock(commits_);
  std::vector<Read*> intact;
  std::vector<std::string_view> keys;
  std::vector<Incoming> values;
  for (std::size_t i = 0; i < reads.size(); ++i) {
    Read& read = reads[i];
    if (!read.status) continue;
    if (!catalog_.confirm_read(read.digest, read.entry, purpose == Purpose::Read)) {
      read.status = no_such_key();
      continue;
    }
    // The memory may report the value as stored before we know its serial.
    catalog_.note_restored(read.digest, read.entry, std::nullopt);
    intact.push_back(&read);
    keys.push_back(read.key);
    values.push_back(std::move(reservations[i]));
  }
  if (intact.empty()) return;
  std::vector<Status> committed = memory_.commit(values);
  const auto infos = memory_.describe(keys);
  for (std::size_t i = 0; i < intact.size(); ++i) {
    Read& read = *intact[i];
    if (!committed[i]) {
      catalog_.note_restored(read.digest, read.entry, read.entry.serial);
      if (!is_error(committed[i], ErrorCode::AlreadyExists)) read.status = std::move(committed[i]);
    } else if (infos[i]) {
      catalog_.note_restored(read.digest, read.entry, infos[i]->serial);
    }
  }
}

std::vector<std::optional<Held>> Restorer::read_into_buffers(Keys keys, Purpose purpose) {
  std::vector<std::optional<Held>> held(keys.size());
  std::vector<std::size_t> positions;
  std::vector<Read> reads;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Digest digest = Digest::of(keys[i]);
    auto entry = catalog_.find(digest);
    if (!entry) continue;
    const std::shared_ptr<char> buffer = overflow_buffer(entry->size);
    if (!buffer) continue;
    held[i] = Held{buffer, {{buffer.get(), entry->size}}, entry->size, 0, entry->put_at};
    positions.push_back(i);
    reads.push_back({keys[i], digest, *entry, {{buffer.get(), entry->size}}});
  }
  read_and_check(reads);
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const Read& read = reads[i];
    if (read.status && catalog_.confirm_read(read.digest, read.entry, purpose == Purpose::Read)) {
      held[positions[i]]->serial = kOwnSerialBit | read.entry.checksum;
    } else {
      held[positions[i]].reset();
    }
  }
  return held;
}

// One value alone may exceed the limit, so that whatever the disk has can be read.
std::shared_ptr<char> Restorer::overflow_buffer(std::uint64_t size) {
  const std::uint64_t before = overflow_bytes_->fetch_add(size);
  std::shared_ptr<char> buffer;
  if (before == 0 || before + size <= overflow_limit_) buffer = buffers_.take(size);
  return {buffer.get(), [buffer, size, total = overflow_bytes_](char*) { total->fetch_sub(size); }};
}

}  // namespace npukit::store::disk
