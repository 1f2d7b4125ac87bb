#include "store/core/transport/splicer.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/errors.h"

namespace npukit::store::transport {
namespace {

constexpr int kPipeBytes = 512 << 10;
constexpr unsigned kMaxSplicers = 32;
constexpr std::uint64_t kMinBytes = 256 << 10;
constexpr std::uint64_t kMinPieceBytes = 16 << 10;

}  // namespace

std::unique_ptr<Splicer> Splicer::make() {
  auto splicer = std::make_unique<Splicer>();
  std::array ends{-1, -1};
  splicer->out_ = ParentDescriptor::from(
      [&] { return pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? ends[0] : -1; });
  splicer->in_ = ParentDescriptor::from([&] { return ends[1]; });
  if (!splicer->out_ || fcntl(splicer->in_.get(), F_SETPIPE_SZ, kPipeBytes) < 0) return nullptr;
  return splicer;
}

bool Splicer::pays_for(const Scatter& values) {
  return values.bytes() >= std::max(kMinBytes, kMinPieceBytes * values.piece_count());
}

Status Splicer::send(Scatter& from, int socket, const Timeouts& timeouts) {
  while (!from.empty()) {
    const std::span<iovec> next = from.front();
    ssize_t piped = vmsplice(in_.get(), next.data(), next.size(), SPLICE_F_NONBLOCK);
    if (piped <= 0) break;
    from.advance(piped);
    const unsigned flags = SPLICE_F_NONBLOCK | (from.empty() ? 0 : SPLICE_F_MORE);
    while (piped > 0) {
      const ssize_t sent = splice(out_.get(), nullptr, socket, nullptr, piped, flags);
      if (sent > 0) {
        piped -= sent;
      } else if (sent < 0 && (errno == EAGAIN || errno == EINTR)) {
        NPUKIT_TRY(wait_for(socket, POLLOUT, timeouts));
      } else {
        return fail(ErrorCode::Closed, "the connection broke");
      }
    }
  }
  return {};
}

std::unique_ptr<Splicer> Splicers::take() {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Splicer> splicer;
  if (!idle_.empty()) {
    splicer = std::move(idle_.back());
    idle_.pop_back();
  } else if (count_ < kMaxSplicers) {
    splicer = Splicer::make();
    if (splicer) ++count_;
  }
  return splicer;
}

Status Splicers::send(Scatter& from, int socket, const Timeouts& timeouts) {
  std::unique_ptr<Splicer> splicer = take();
  if (!splicer) return {};
  Status status = splicer->send(from, socket, timeouts);
  const std::scoped_lock lock(mutex_);
  if (status) {
    idle_.push_back(std::move(splicer));
  } else {
    --count_;
  }
  return status;
}

}  // namespace npukit::store::transport
