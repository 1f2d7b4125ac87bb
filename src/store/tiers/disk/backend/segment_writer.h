// Only this thread changes the segments. It writes staged values, erases removed ones, and chooses
// what survives when the oldest segment goes.
#pragma once

#include <span>
#include <thread>
#include <vector>

#include "store/tiers/disk/backend/inspector.h"
#include "store/tiers/disk/backend/reader.h"
#include "store/tiers/disk/backend/segments.h"

namespace npukit::store::disk {

class SegmentWriter {
 public:
  SegmentWriter(Catalog& catalog, Backend& memory, Folder& folder, ValueReader& reader,
                Buffers& buffers);

  // Fills the catalog from the files, and shrinks them to the capacity.
  Status load();
  // The thread runs until the catalog is closed.
  void start();

 private:
  void remove(const WriterRound& round);
  void write_by_share(std::span<const StagedPtr> values);
  void write(std::span<const StagedPtr> values);
  Status make_space(std::span<const StagedPtr> values);
  void retire(const std::vector<Segments::LiveRecord>& live_records, std::uint64_t& copy_budget);
  bool spend(std::uint64_t size);

  Catalog& catalog_;
  Backend& memory_;
  ValueReader& reader_;
  Buffers& buffers_;
  const Folder& folder_;
  Segments segments_;
  Inspector inspector_;
  // These removals are not durable yet.
  std::vector<RecordId> must_erase_;
  // This many bytes may be rewritten. Only new values add to it, so rewriting cannot loop.
  std::uint64_t credit_ = 0;
  Deadline next_warning_;
  std::jthread thread_;
};

}  // namespace npukit::store::disk
