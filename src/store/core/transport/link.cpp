#include "store/core/transport/link.h"

#include "base/errors.h"
#include "base/random.h"

namespace npukit::store::transport {

void Link::begin_use() {
  const std::scoped_lock lock(mutex_);
  is_in_use_ = true;
  has_heard_ = false;
}

bool Link::end_use(bool succeeded) {
  const std::scoped_lock lock(mutex_);
  is_in_use_ = false;
  is_broken_ = is_broken_ || !succeeded;
  send_releases();
  return !is_broken_;
}

void Link::release(std::uint64_t pin) {
  if (fork_count_ != fork_count()) return;
  const std::scoped_lock lock(mutex_);
  releases_.push_back(pin);
  if (!is_in_use_) send_releases();
}

// A full socket means that the agent has stopped reading, and hanging up releases them all.
void Link::send_releases() {
  while (!releases_.empty() && !is_broken_) {
    WireRequest request{.kind = Kind::Release};
    for (; !releases_.empty() && request.items.size() < kMaxFrameItems; releases_.pop_back()) {
      request.items.push_back({.pin = releases_.back()});
    }
    is_broken_ = !channel_.write(encode_request(request));
  }
  releases_.clear();
  if (is_broken_) channel_.shut_down();
}

Result<UcxOffer> Link::exchange(const UcxOffer& offer, const Timeouts& timeouts) {
  NPUKIT_TRY(channel_.write(encode_ucx(offer), timeouts));
  NPUKIT_ASSIGN(const Frame frame, read_past_busy(timeouts));
  if (frame.kind != Kind::Ucx) return fail(ErrorCode::Corrupt, "it sent an unexpected frame");
  return decode_ucx(frame.body);
}

Status Link::prefer_ucx(const Timeouts& timeouts) {
  if (std::exchange(has_tried_ucx_, true)) return {};
  auto lane = UcxLane::open(channel_.socket(), Role::Peer);
  if (!lane) {
    warn_of_no_ucx(lane.error());
    return {};
  }
  // UCX lets anyone connect. Without the random tag, nobody can pass bytes off as a value.
  const std::uint64_t tag = random_id();
  NPUKIT_ASSIGN(const UcxOffer answer, exchange({tag, (*lane)->address()}, timeouts));
  if (answer.address.empty()) return {};
  if (const Status connected = (*lane)->connect(answer.address, tag); !connected) {
    warn_of_no_ucx(connected.error());
    NPUKIT_TRY(exchange({}, timeouts));
    return {};
  }
  channel_.set_lane(std::move(*lane));
  return {};
}

Result<WireReply> Link::ask(const WireRequest& request, const Timeouts& timeouts) {
  NPUKIT_TRY(channel_.write(encode_request(request), timeouts));
  const bool one_answer = request.kind == Kind::Act && !takes_keys(request.action);
  return read_reply(one_answer ? 1 : request.items.size(), timeouts);
}

Result<Listing> Link::list(const WireRequest& request, const Timeouts& timeouts) {
  NPUKIT_TRY(channel_.write(encode_request(request), timeouts));
  NPUKIT_ASSIGN(const Frame frame, read_past_busy(timeouts));
  if (frame.kind != Kind::Listing) return fail(ErrorCode::Corrupt, "it sent an unexpected frame");
  return decode_listing(frame.body);
}

Result<Frame> Link::read_past_busy(const Timeouts& timeouts) {
  for (const auto limit = Clock::now() + busy_timeout_;;) {
    NPUKIT_ASSIGN(Frame frame, channel_.read_frame(kMaxFrameBytes, timeouts));
    has_heard_ = true;
    if (frame.kind != Kind::Busy) return frame;
    if (Clock::now() >= limit || timeouts.is_over()) {
      return fail(ErrorCode::Timeout, "it has been busy for over {} ms", busy_timeout_.count());
    }
  }
}

Result<WireReply> Link::read_reply(std::size_t answers, const Timeouts& timeouts) {
  NPUKIT_ASSIGN(const Frame frame, read_past_busy(timeouts));
  if (frame.kind != Kind::Reply) return fail(ErrorCode::Corrupt, "it sent an unexpected frame");
  return decode_reply(frame.body, answers);
}

Status Link::read_values(const WireReply& reply, Scatter& into, const Timeouts& timeouts) {
  UcxLane* const lane = channel_.lane();
  NPUKIT_TRY(lane != nullptr ? lane->receive(into, timeouts) : channel_.read(into, timeouts));
  if (!reply.is_lent) return {};
  NPUKIT_TRY(channel_.write(encode_frame(Kind::Consumed), timeouts));
  NPUKIT_TRY(read_reply(0, timeouts));
  return {};
}

Status Link::write_values(Scatter& from, const Timeouts& timeouts) {
  UcxLane* const lane = channel_.lane();
  return lane != nullptr ? lane->send(from, timeouts) : channel_.write(from, timeouts);
}

}  // namespace npukit::store::transport
