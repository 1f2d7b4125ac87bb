#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "store/tiers/disk/backend/buffers.h"
#include "store/tiers/disk/backend/catalog.h"
#include "store/tiers/disk/backend/folder.h"

namespace npukit::store::disk {

struct Read {
  std::string_view key;
  Digest digest;
  CatalogEntry entry;
  std::vector<Piece> into;
  // It is Corrupt if the files do not have the value. Any other error may be temporary.
  Status status;
};

// It is thread-safe. Each thread makes one request and then checks its bytes, while the others wait
// for the disk.
class ValueReader {
 public:
  ValueReader(const Folder& folder, Buffers& buffers) : folder_(folder), buffers_(buffers) {}

  void start();
  void read(std::span<Read> reads);

 private:
  struct ValuePart;
  struct ReadJob;

  // Takes the job's next request, and does it without the lock.
  void work_on(ReadJob& job, std::unique_lock<std::mutex>& lock);
  // The parts follow one another in one file.
  void read_parts(std::span<ValuePart> parts);
  [[nodiscard]] Status check_record(const FileDescriptor& file, const Read& read) const;
  [[nodiscard]] tl::unexpected<Error> failure(int error, FileName name) const;

  const Folder& folder_;
  Buffers& buffers_;
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::deque<ReadJob*> jobs_;  // These have requests that nobody has taken.
  std::vector<std::jthread> threads_;
};

}  // namespace npukit::store::disk
