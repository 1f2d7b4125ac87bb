#include "store/tiers/disk/backend/segment_writer.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "base/log.h"
#include "base/thread.h"

namespace npukit::store::disk {

SegmentWriter::SegmentWriter(Catalog& catalog, Backend& memory, Folder& folder, ValueReader& reader,
                             Buffers& buffers)
    : catalog_(catalog),
      memory_(memory),
      reader_(reader),
      buffers_(buffers),
      folder_(folder),
      segments_(folder, catalog.capacity()),
      inspector_(catalog, memory, folder, segments_) {}

Status SegmentWriter::load() {
  NPUKIT_ASSIGN(must_erase_,
                segments_.load([&](const Digest& key, const Record& record, RecordId place) {
                  catalog_.loaded(key, record, place);
                }));
  NPUKIT_TRY(make_space({}));
  credit_ = catalog_.capacity() / 2;
  remove({});
  return {};
}

void SegmentWriter::start() {
  thread_ = start_thread("npukit-write", [this](const std::stop_token&) {
    while (true) {
      const WriterRound round = catalog_.round();
      if (round.inspections != 0) {
        catalog_.inspections_done(round.inspections, inspector_.inspect(round.to_inspect));
      }
      inspector_.inspect_if_due();
      remove(round);
      if (round.last) return;
      write_by_share(round.values);
      buffers_.trim();
    }
  });
}

void SegmentWriter::remove(const WriterRound& round) {
  must_erase_.insert(must_erase_.end(), round.dead.begin(), round.dead.end());
  Segments::Shortened lost;
  const Status status = segments_.erase(must_erase_, lost);
  if (status) must_erase_.clear();
  inspector_.report_loss(lost);
  catalog_.set_used_bytes(segments_.used_bytes());
  catalog_.removals_done(round.removals, status);
}

void SegmentWriter::write_by_share(std::span<const StagedPtr> values) {
  std::map<std::pair<NamespaceId, std::uint64_t>, std::vector<StagedPtr>> groups;
  for (const StagedPtr& value : values) {
    const NamespaceId space = FullKey::parse(value->key).space;
    const std::uint64_t share = catalog_.capacity_for(space);
    groups[{share < catalog_.capacity() ? space : 0, share}].push_back(value);
  }
  for (const auto& [group, members] : groups) {
    segments_.select(group.first, group.second);
    write(members);
  }
}

void SegmentWriter::write(std::span<const StagedPtr> values) {
  while (!values.empty()) {
    const auto group = values.first(segments_.plan(values));
    Segments::Appended appended;
    if (!folder_.is_open()) {
      appended.status = fail(ErrorCode::System,
                             "the disk folder {} has gone, and what is in its place cannot be used",
                             folder_.path());
    }
    if (appended.status) appended.status = make_space(group);
    if (appended.status) appended = segments_.append(group);
    catalog_.set_used_bytes(segments_.used_bytes());
    for (std::size_t i = 0; i < appended.written.size(); ++i) {
      catalog_.written(group[i], appended.written[i].place, appended.written[i].offset);
      if (group[i]->is_rewrite) continue;
      credit_ = std::min(credit_ + footprint(group[i]->size), catalog_.capacity() / 2);
    }
    values = values.subspan(appended.written.size());
    // The fault may lie with the segment, and the next one is new.
    if (appended.status || !appended.written.empty() || appended.segment_was_old) continue;
    if (const auto now = Clock::now(); now >= next_warning_) {
      next_warning_ = now + std::chrono::minutes(1);
      log(LogLevel::Warning, "{}", appended.status.error().message);
    }
    catalog_.failed(group, appended.status.error());
    values = values.subspan(group.size());
  }
}

Status SegmentWriter::make_space(std::span<const StagedPtr> values) {
  std::uint64_t copy_budget = catalog_.staging_bytes() / 4;
  while (const std::optional<RecordId> from = segments_.over_share(values)) {
    retire(segments_.live_records(*from), copy_budget);
    NPUKIT_TRY(segments_.cut(*from));
  }
  while (const std::uint64_t excess = segments_.excess(values)) {
    const RecordId from = segments_.oldest(excess);
    retire(segments_.live_records(from), copy_budget);
    NPUKIT_TRY(segments_.cut(from));
  }
  return {};
}

// What memory still has is queued anew, and what was read since it was written is carried over.
void SegmentWriter::retire(const std::vector<Segments::LiveRecord>& records,
                           std::uint64_t& copy_budget) {
  std::vector<std::string_view> keys;
  keys.reserve(records.size());
  for (const Segments::LiveRecord& record : records) keys.emplace_back(record.key);
  const auto in_memory = memory_.describe(keys);

  std::vector<Read> reads;
  std::vector<std::shared_ptr<char>> copies;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const auto& [digest, place, key] = records[i];
    const auto entry = catalog_.find(digest);
    std::optional<PendingWrite> rewrite;
    if (!entry || entry->place != place || key.empty()) {
      // It is being removed or replaced, or is damaged.
    } else if (in_memory[i]) {
      if (spend(entry->size))
        rewrite = {key, digest, in_memory[i]->size, in_memory[i]->serial, in_memory[i]->put_at,
                   true};
    } else if (entry->read && footprint(entry->size) <= copy_budget && spend(entry->size)) {
      if (auto copy = buffers_.take_in_turn(entry->size)) {
        copy_budget -= footprint(entry->size);
        reads.push_back({key, digest, *entry, {{copy.get(), entry->size}}});
        copies.push_back(std::move(copy));
        continue;
      }
    }
    catalog_.retire(digest, place, nullptr, std::move(rewrite));
  }

  reader_.read(reads);
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const CatalogEntry& entry = reads[i].entry;
    StagedPtr copy;
    if (reads[i].status) {
      std::memset(copies[i].get() + entry.size, 0, padded(entry.size) - entry.size);
      copy = std::make_shared<const Staged>(Staged{.key = std::string(reads[i].key),
                                                   .digest = reads[i].digest,
                                                   .size = entry.size,
                                                   .checksum = entry.checksum,
                                                   .put_at = entry.put_at,
                                                   .buffer = copies[i],
                                                   .is_rewrite = true});
    }
    catalog_.retire(reads[i].digest, entry.place, std::move(copy), std::nullopt);
  }
}

bool SegmentWriter::spend(std::uint64_t size) {
  if (credit_ < footprint(size)) return false;
  credit_ -= footprint(size);
  return true;
}

}  // namespace npukit::store::disk
