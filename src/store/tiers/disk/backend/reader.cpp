#include "store/tiers/disk/backend/reader.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"
#include "base/thread.h"
#include "store/core/pieces.h"

namespace npukit::store::disk {
namespace {

constexpr std::size_t kReadThreads = 15;  // The caller reads too.
constexpr std::uint64_t kMaxRequestBytes = kMiB;
static_assert(kMaxRequestBytes <= kHugePageBytes);

// Even a single value takes several requests, so that checking one overlaps with reading the next.
std::uint64_t request_bytes_for(std::span<const Read> reads) {
  std::uint64_t total = 0;
  for (const Read& read : reads) total += read.entry.size;
  return std::clamp(total / 2 / kStripeBytes * kStripeBytes, kStripeBytes, kMaxRequestBytes);
}

Result<std::uint64_t> copy_staged(const Read& read, std::uint64_t offset, std::uint64_t size) {
  const Staged& staged = *read.entry.staged;
  if (staged.key != read.key) return no_such_key();
  for (std::uint64_t at = offset; const Piece& piece : slice(read.into, offset, size)) {
    std::copy_n(staged.buffer.get() + at, piece.size, static_cast<char*>(piece.data));
    at += piece.size;
  }
  return offset == 0 ? staged.checksum : 0;
}

// It goes stripe by stripe, so that the copy finds the bytes in the cache.
std::uint64_t hash_and_copy(const Read& read, std::uint64_t offset, std::span<const char> bytes) {
  std::uint64_t share = 0;
  for (std::uint64_t at = 0; at < bytes.size(); at += kStripeBytes) {
    const ConstPiece stripe{&bytes[at], std::min(kStripeBytes, bytes.size() - at)};
    share += checksum_of({&stripe, 1}, offset + at);
    scatter(slice(read.into, offset + at, stripe.size), &bytes[at]);
  }
  return share;
}

}  // namespace

struct ValueReader::ValuePart {
  Read* read = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Result<std::uint64_t> share;  // It is this part's share of the checksum.

  [[nodiscard]] std::uint64_t position() const { return read->entry.offset + offset; }
  [[nodiscard]] std::uint64_t end() const { return position() + padded(size); }
  [[nodiscard]] bool follows(const ValuePart& other) const {
    return !read->entry.staged && read->entry.place.segment == other.read->entry.place.segment &&
           position() == other.end();
  }
};

struct ValueReader::ReadJob {
  std::vector<std::vector<ValuePart>> requests;
  std::size_t taken = 0;
  std::size_t done = 0;
  std::condition_variable finished;

  // The blocks of a prefix were written in turn, so small ones can share a request.
  void add(ValuePart part, std::uint64_t request_bytes) {
    if (requests.empty() || !part.follows(requests.back().back()) ||
        part.end() - requests.back().front().position() > request_bytes) {
      requests.emplace_back();
    }
    requests.back().push_back(std::move(part));
  }
};

void ValueReader::start() {
  for (std::size_t i = 0; i < kReadThreads; ++i) {
    threads_.push_back(start_thread("npukit-read", [this](const std::stop_token& stop) {
      std::unique_lock lock(mutex_);
      while (work_.wait(lock, stop, [&] { return !jobs_.empty(); })) work_on(*jobs_.front(), lock);
    }));
  }
}

void ValueReader::read(std::span<Read> reads) {
  if (reads.empty()) return;
  ReadJob job;
  const std::uint64_t step = request_bytes_for(reads);
  for (Read& read : reads) {
    for (std::uint64_t offset = 0; offset < read.entry.size || offset == 0; offset += step) {
      job.add({&read, offset, std::min(step, read.entry.size - offset)}, step);
    }
  }
  std::unique_lock lock(mutex_);
  jobs_.push_back(&job);
  for (std::size_t i = std::min(job.requests.size() - 1, kReadThreads); i > 0; --i)
    work_.notify_one();
  while (job.taken < job.requests.size()) work_on(job, lock);
  job.finished.wait(lock, [&] { return job.done == job.requests.size(); });
  lock.unlock();

  std::uint64_t checksum = 0;
  for (const std::vector<ValuePart>& request : job.requests) {
    for (const auto& [read, offset, size, share] : request) {
      if (!share) read->status = Failure(share.error());
      checksum = (offset == 0 ? 0 : checksum) + share.value_or(0);
      if (read->status && offset + size == read->entry.size && checksum != read->entry.checksum) {
        read->status = failure(0, values_of(read->entry.place.segment));
      }
    }
  }
}

void ValueReader::work_on(ReadJob& job, std::unique_lock<std::mutex>& lock) {
  const std::span<ValuePart> parts = job.requests[job.taken++];
  if (job.taken == job.requests.size()) std::erase(jobs_, &job);
  lock.unlock();
  if (ValuePart& first = parts.front(); first.read->entry.staged) {
    first.share = copy_staged(*first.read, first.offset, first.size);
  } else {
    read_parts(parts);
  }
  lock.lock();
  if (++job.done == job.requests.size()) job.finished.notify_one();
}

void ValueReader::read_parts(std::span<ValuePart> parts) {
  const auto fail_all = [&](const Failure& failed) {
    for (ValuePart& part : parts) part.share = failed;
  };
  // It does not read straight into the pool, whose pieces may be unaligned and whose pages are
  // small.
  const std::shared_ptr<char> bounce = buffers_.take(kHugePageBytes);
  if (!bounce) return fail_all(fail(ErrorCode::OutOfMemory, "there is no memory to read the disk"));
  const FileName keys_name = keys_of(parts.front().read->entry.place.segment);
  const FileName values_name = values_of(keys_name.number);
  const FileDescriptor keys = folder_.open_file(keys_name, O_RDONLY);
  if (!keys) return fail_all(failure(errno, keys_name));
  const FileDescriptor values = folder_.open_file(values_name, O_RDONLY);
  if (!values) return fail_all(failure(errno, values_name));

  const std::uint64_t start = parts.front().position();
  const IoResult moved = read_at(values, {{bounce.get(), parts.back().end() - start}}, start);
  if (moved.bytes > 0) folder_.uncache(values, start, moved.bytes);
  for (ValuePart& part : parts) {
    const std::uint64_t at = part.position() - start;
    if (at + part.size <= moved.bytes) {
      const Status recorded = part.offset == 0 ? check_record(keys, *part.read) : Status();
      part.share = recorded.map(
          [&] { return hash_and_copy(*part.read, part.offset, {bounce.get() + at, part.size}); });
    } else if (moved.error != 0 && parts.size() > 1) {
      read_parts({&part, 1});  // The bad sector may be another value's.
    } else {
      part.share = failure(moved.error, values_name);
    }
  }
}

// The index has only the key's digest.
Status ValueReader::check_record(const FileDescriptor& file, const Read& read) const {
  const RecordId place = read.entry.place;
  std::array<char, kRecordBytes> bytes{};
  const IoResult moved = read_at(file, {{bytes.data(), bytes.size()}}, place.slot * kRecordBytes);
  const auto record = decode_record({bytes.data(), moved.bytes}, place);
  if (!record) return failure(moved.error, keys_of(place.segment));
  if (record->key != read.key) return no_such_key();
  return {};
}

Failure ValueReader::failure(int error, FileName name) const {
  if (error != 0 && error != ENOENT && error != EIO && error != EBADMSG && error != EUCLEAN) {
    return folder_.failure(error, "read", name);
  }
  return fail(ErrorCode::Corrupt, "a value in {}/{} is damaged", folder_.path(), to_string(name));
}

}  // namespace npukit::store::disk
