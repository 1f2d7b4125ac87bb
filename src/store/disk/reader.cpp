#include "store/disk/reader.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"
#include "base/thread.h"
#include "store/disk/pieces.h"

namespace npukit::store::disk {
namespace {

constexpr std::size_t kThreads = 15;  // And the caller.
constexpr std::uint64_t kPartBytes = 4 * kStripeBytes;

bool suits_direct_io(const Piece& piece) {
  return (reinterpret_cast<std::uintptr_t>(piece.data) | piece.size) % kBlockBytes == 0;
}

}  // namespace

struct Reader::Part {
  std::size_t read = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct Reader::Job {
  std::span<Read> reads;
  std::vector<Part> parts;
  std::vector<std::uint64_t> checksums;
  std::size_t taken = 0;
  std::size_t done = 0;
  std::condition_variable finished;
};

void Reader::start() {
  for (std::size_t i = 0; i < kThreads; ++i) {
    threads_.push_back(start_thread("npukit-read", [this](const std::stop_token& stop) {
      std::unique_lock lock(mutex_);
      while (work_.wait(lock, stop, [&] { return !jobs_.empty(); })) work_on(*jobs_.front(), lock);
    }));
  }
}

void Reader::read(std::span<Read> reads) {
  if (reads.empty()) return;
  Job job{reads};
  job.checksums.resize(reads.size());
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const std::uint64_t size = reads[i].entry.size;
    for (std::uint64_t offset = 0; offset < size || offset == 0; offset += kPartBytes) {
      job.parts.push_back({i, offset, std::min(kPartBytes, size - offset)});
    }
  }
  std::unique_lock lock(mutex_);
  jobs_.push_back(&job);
  for (std::size_t i = std::min(job.parts.size() - 1, kThreads); i > 0; --i) work_.notify_one();
  while (job.taken < job.parts.size()) work_on(job, lock);
  job.finished.wait(lock, [&] { return job.done == job.parts.size(); });
  lock.unlock();
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const Entry& entry = reads[i].entry;
    if (reads[i].status && !entry.staged && job.checksums[i] != entry.checksum) {
      reads[i].status = failure(0, {FileKind::Values, entry.place.segment});
    }
  }
}

void Reader::work_on(Job& job, std::unique_lock<std::mutex>& lock) {
  const Part& part = job.parts[job.taken++];
  if (job.taken == job.parts.size()) std::erase(jobs_, &job);
  lock.unlock();
  const Result<std::uint64_t> share = read_part(job.reads[part.read], part);
  lock.lock();
  if (share) {
    job.checksums[part.read] += *share;
  } else {
    job.reads[part.read].status = Failure(share.error());
  }
  if (++job.done == job.parts.size()) job.finished.notify_one();
}

Result<std::uint64_t> Reader::read_part(const Read& read, const Part& part) {
  const std::vector<Piece> into = slice(read.into, part.offset, part.size);
  if (const StagedPtr& staged = read.entry.staged) {
    if (staged->key != read.key) return no_such_key();
    for (std::uint64_t at = part.offset; const Piece& piece : into) {
      gather(static_cast<char*>(piece.data), slice(staged->pieces, at, piece.size));
      at += piece.size;
    }
    return 0;
  }
  if (part.offset == 0) NPUKIT_TRY(check_record(read));

  // The disk writes straight into the pool where the alignment allows it.
  std::shared_ptr<char> bounce;
  std::vector<iovec> targets;
  std::vector<ConstPiece> filled;
  if (std::ranges::all_of(into, suits_direct_io)) {
    for (const Piece& piece : into) {
      targets.push_back({piece.data, piece.size});
      filled.push_back({piece.data, piece.size});
    }
  } else {
    bounce = buffers_.take(part.size);
    if (!bounce) return fail(ErrorCode::OutOfMemory, "there is no memory to read from the disk");
    targets.push_back({bounce.get(), padded(part.size)});
    filled.push_back({bounce.get(), part.size});
  }
  const FileName name{FileKind::Values, read.entry.place.segment};
  const FileDescriptor file = folder_.open_file(name, O_RDONLY);
  if (!file) return failure(errno, name);
  const Moved moved = read_at(file, std::move(targets), read.entry.offset + part.offset);
  if (moved.bytes < part.size) return failure(moved.error, name);
  if (moved.bytes > 0) folder_.uncache(file, read.entry.offset + part.offset, moved.bytes);
  const std::uint64_t share = checksum_of(filled, part.offset);
  if (bounce) scatter(into, bounce.get());
  return share;
}

// The index has only the key's digest.
Status Reader::check_record(const Read& read) const {
  const Entry& entry = read.entry;
  const FileName name{FileKind::Keys, entry.place.segment};
  const FileDescriptor file = folder_.open_file(name, O_RDONLY);
  if (!file) return failure(errno, name);
  std::array<char, kRecordBytes> bytes{};
  const Moved moved =
      read_at(file, {{bytes.data(), bytes.size()}}, entry.place.slot * kRecordBytes);
  const auto record = decode_record({bytes.data(), moved.bytes}, entry.place);
  if (!record) return failure(moved.error, name);
  if (record->key != read.key) return no_such_key();
  return {};
}

Failure Reader::failure(int error, FileName name) const {
  if (error != 0 && error != ENOENT && error != EIO && error != EBADMSG && error != EUCLEAN) {
    return folder_.failure(error, "read", name);
  }
  return fail(ErrorCode::Corrupt, "a value in {}/{} is damaged", folder_.path(), to_string(name));
}

}  // namespace npukit::store::disk
