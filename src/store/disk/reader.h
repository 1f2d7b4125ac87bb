// Reads and checks values, many parts at once.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "store/disk/buffers.h"
#include "store/disk/catalog.h"
#include "store/disk/folder.h"

namespace npukit::store::disk {

struct Read {
  std::string_view key;
  Digest digest;
  Entry entry;
  std::vector<Piece> into;
  // Corrupt if the files do not have the value. Any other error may pass.
  Status status;
};

// Thread-safe. Each thread reads a part and then checks it while the others wait for the disk.
class Reader {
 public:
  Reader(const Folder& folder, Buffers& buffers) : folder_(folder), buffers_(buffers) {}

  void start();
  void read(std::span<Read> reads);

 private:
  struct Part;
  struct Job;

  // Takes the job's next part, and does it without the lock.
  void work_on(Job& job, std::unique_lock<std::mutex>& lock);
  // Its share of the checksum.
  Result<std::uint64_t> read_part(const Read& read, const Part& part);
  [[nodiscard]] Status check_record(const Read& read) const;
  [[nodiscard]] tl::unexpected<Error> failure(int error, FileName name) const;

  const Folder& folder_;
  Buffers& buffers_;
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::deque<Job*> jobs_;  // Those with parts that nobody has taken.
  std::vector<std::jthread> threads_;
};

}  // namespace npukit::store::disk
