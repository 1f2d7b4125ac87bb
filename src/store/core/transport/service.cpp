#include "store/core/transport/service.h"

#include "base/errors.h"
#include "store/core/indices.h"

namespace npukit::store::transport {
namespace {

std::vector<std::string_view> keys_of(const WireRequest& request) {
  std::vector<std::string_view> keys;
  keys.reserve(request.items.size());
  for (const Item& item : request.items) keys.push_back(item.key);
  return keys;
}

WireReply reply_of(const std::vector<Status>& statuses) {
  WireReply reply;
  for (const Status& status : statuses) {
    reply.answers.push_back(status ? Result<CopyInfo>() : Failure(status.error()));
  }
  return reply;
}

std::vector<std::optional<Held>> hold_all(ServerState& shared, const std::vector<Item>& items) {
  std::vector<std::optional<Held>> held(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].is_range) held[i] = shared.pinned.find(items[i].key, items[i].serial);
  }
  for (const bool is_read : {true, false}) {
    const auto indices = indices_where(
        items.size(), [&](std::uint32_t i) { return !held[i] && items[i].is_read == is_read; });
    if (indices.empty()) continue;
    std::vector<std::string_view> keys;
    keys.reserve(indices.size());
    for (const std::uint32_t i : indices) keys.push_back(items[i].key);
    scatter(shared.backend.hold(keys, is_read ? Purpose::Read : Purpose::Internal), indices, held);
  }
  return held;
}

Result<CopyInfo> match(const Item& item, const std::optional<Held>& value) {
  if (!value || (item.is_range && value->serial != item.serial)) return no_such_key();
  if (!item.is_range && value->size != item.size) return size_mismatch(value->size, item.size);
  if (item.offset + item.length > value->size) {
    return fail(ErrorCode::SizeMismatch, "the value has {} bytes, and the range ends at {}",
                value->size, item.offset + item.length);
  }
  return CopyInfo{value->size, value->serial};
}

}  // namespace

Status Service::serve(const Frame& frame) {
  if (frame.kind == Kind::Ucx) {
    NPUKIT_ASSIGN(const UcxOffer offer, decode_ucx(frame.body));
    return answer_ucx(offer);
  }
  NPUKIT_ASSIGN(const WireRequest request, decode_request(frame.kind, frame.body));
  if (may_block(request.kind)) begin_heartbeats();
  switch (request.kind) {
    case Kind::Describe:
      return describe(request);
    case Kind::Fetch:
      return fetch(request);
    case Kind::Offer:
      return accept(request);
    case Kind::Pin:
      return pin(request);
    case Kind::Release:
      return release(request);
    case Kind::List:
      return list(request);
    case Kind::Copy:
      return reply(reply_of(shared_.backend.copy_from(request.argument, keys_of(request))));
    default:
      return act(request);
  }
}

Status Service::describe(const WireRequest& request) {
  WireReply found;
  found.answers.reserve(request.items.size());
  for (const std::optional<CopyInfo>& info : shared_.backend.describe(keys_of(request))) {
    found.answers.push_back(info ? Result<CopyInfo>(*info) : Failure(Error{ErrorCode::NotFound}));
  }
  return reply(found);
}

Status Service::fetch(const WireRequest& request) {
  const auto held = hold_all(shared_, request.items);
  WireReply found;
  Scatter values;
  for (std::size_t i = 0; i < held.size(); ++i) {
    const Item& item = request.items[i];
    if (found.answers.emplace_back(match(item, held[i]))) {
      values.add_range(held[i]->pieces, item.offset, item.length);
    }
  }
  const std::uint64_t bytes = values.bytes();
  shared_.sent_bytes += bytes;
  found.is_lent = channel_.lane() != nullptr
                      ? !values.empty()
                      : channel_.tls() == nullptr && Splicer::pays_for(values);
  if (found.is_lent) {
    NPUKIT_TRY(reply(found));
    return lend(values);
  }
  const std::string frame = encode_reply(found);
  Scatter all;
  all.add(frame.data(), frame.size());
  values.move_to(all, bytes);
  end_heartbeats();
  return channel_.write(all, shared_.timeouts);
}

// The peer reads our very pages, and may do so after we have died or given up on it. So it trusts
// them only once we have answered that they were still pinned when it had finished.
Status Service::lend(Scatter& values) {
  if (UcxLane* const lane = channel_.lane()) {
    shared_.ucx_bytes += values.bytes();
    NPUKIT_TRY(lane->send(values, shared_.timeouts));
  } else {
    NPUKIT_TRY(shared_.splicers.send(values, channel_.socket(), shared_.timeouts));
    NPUKIT_TRY(channel_.write(values, shared_.timeouts));
  }
  NPUKIT_ASSIGN(const Frame frame, channel_.read_frame(0, shared_.timeouts));
  if (frame.kind != Kind::Consumed) return fail(ErrorCode::Corrupt, "it sent an unexpected frame");
  return reply({});
}

Status Service::accept(const WireRequest& request) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(request.items.size());
  for (const Item& item : request.items) sizes.push_back(item.size);
  auto reservations = shared_.backend.reserve(keys_of(request), sizes);

  WireReply wanted;
  Scatter values;
  std::vector<Incoming> incoming;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    Result<Incoming>& space = reservations.at(i);
    wanted.answers.push_back(space ? Result<CopyInfo>() : Failure(space.error()));
    if (!space) continue;
    values.add_range(space->pieces, 0, sizes[i]);
    incoming.push_back(std::move(*space));
  }
  NPUKIT_TRY(reply(wanted));
  if (incoming.empty()) return {};

  const std::uint64_t bytes = values.bytes();
  NPUKIT_TRY(receive(values));
  shared_.received_bytes += bytes;
  begin_heartbeats();
  const WireReply stored = reply_of(shared_.backend.commit(incoming));
  incoming.clear();
  return reply(stored);
}

// On a slow link the peer has handed its last byte to the kernel long before we get it.
Status Service::receive(Scatter& values) {
  if (UcxLane* const lane = channel_.lane()) {
    shared_.ucx_bytes += values.bytes();
    begin_heartbeats();
    return lane->receive(values, shared_.timeouts);
  }
  for (auto next_heartbeat = Clock::now() + kHeartbeat; !values.empty();) {
    NPUKIT_ASSIGN(const std::size_t count, channel_.try_read(values));
    if (count == 0) {
      NPUKIT_TRY(channel_.wait(shared_.timeouts));
    } else if (const auto now = Clock::now(); now >= next_heartbeat) {
      NPUKIT_TRY(channel_.write(encode_frame(Kind::Busy), shared_.timeouts));
      next_heartbeat = now + kHeartbeat;
    }
  }
  return {};
}

Status Service::pin(const WireRequest& request) {
  auto held = shared_.backend.hold(keys_of(request), Purpose::Read);
  const auto expiry = Clock::now() + std::chrono::milliseconds(request.duration_ms);
  WireReply pinned;
  {
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = 0; i < request.items.size(); ++i) {
      std::optional<Held>& value = held.at(i);
      if (!value) {
        pinned.answers.emplace_back(no_such_key());
      } else if (pins_.size() >= kMaxPinsPerConnection) {
        pinned.answers.emplace_back(fail(
            ErrorCode::Busy, "a connection can pin no more than {} values", kMaxPinsPerConnection));
      } else {
        pinned.answers.emplace_back(CopyInfo{value->size, value->serial});
        const Item& item = request.items[i];
        pins_[item.pin] = {shared_.pinned.add(item.key, std::move(*value)), expiry};
      }
    }
    next_expiry_ = std::min(next_expiry_.load(), expiry);
  }
  return reply(pinned);
}

Status Service::release(const WireRequest& request) {
  const std::scoped_lock lock(mutex_);
  for (const Item& item : request.items) pins_.erase(item.pin);
  return {};
}

Status Service::list(const WireRequest& request) {
  const Listing listing = shared_.backend.list(keys_of(request), request.argument);
  end_heartbeats();
  return channel_.write(encode_listing(listing), shared_.timeouts);
}

Status Service::act(const WireRequest& request) {
  Backend& backend = shared_.backend;
  const std::vector<std::string_view> keys = keys_of(request);
  if (request.action == Action::Retain) {
    return reply(reply_of(backend.retain(keys, std::chrono::milliseconds(request.duration_ms))));
  }
  if (request.action != Action::Remove && request.action != Action::RemoveEverywhere) {
    return reply(reply_of(backend.act(request.action, keys)));
  }
  std::vector<Removal> removals;
  for (const std::string_view bytes : keys) {
    const std::optional<Removal> removal = Removal::parse(bytes);
    if (!removal) return fail(ErrorCode::Corrupt, "it sent a malformed removal");
    removals.push_back(*removal);
  }
  const bool is_local = request.action == Action::Remove;
  return reply(reply_of(
      backend.remove(removals, is_local ? RemovalScope::ThisHost : RemovalScope::Cluster)));
}

Status Service::answer_ucx(const UcxOffer& offer) {
  begin_heartbeats();
  close_lane();
  Result<std::string> address;
  if (shared_.offers_ucx && !offer.address.empty()) address = open_lane(offer);
  if (!address) warn_of_no_ucx(address.error());
  end_heartbeats();
  return channel_.write(encode_ucx({offer.tag, address.value_or("")}), shared_.timeouts);
}

Result<std::string> Service::open_lane(const UcxOffer& offer) {
  const auto open = [&]() -> Result<std::string> {
    if (++shared_.ucx_lanes > kMaxUcxLanes) {
      return fail(ErrorCode::Busy, "{} connections use UCX already", kMaxUcxLanes);
    }
    NPUKIT_ASSIGN(auto lane, UcxLane::open(channel_.socket(), Role::Agent));
    NPUKIT_TRY(lane->connect(offer.address, offer.tag));
    channel_.set_lane(std::move(lane));
    return channel_.lane()->address();
  };
  auto address = open();
  if (!address) --shared_.ucx_lanes;
  return address;
}

void Service::close_lane() {
  if (channel_.lane() != nullptr) --shared_.ucx_lanes;
  channel_.set_lane(nullptr);
}

Status Service::reply(const WireReply& reply) {
  end_heartbeats();
  return channel_.write(encode_reply(reply), shared_.timeouts);
}

void Service::begin_heartbeats() {
  const std::scoped_lock lock(mutex_);
  next_heartbeat_ = std::min(next_heartbeat_.load(), Clock::now() + kHeartbeat);
}

void Service::end_heartbeats() {
  const std::scoped_lock lock(mutex_);
  next_heartbeat_ = Deadline::max();
}

void Service::tick(Deadline now) {
  const std::scoped_lock lock(mutex_);
  // A peer reads each reply before it asks again, so the socket is full only if it has stopped.
  if (now >= next_heartbeat_.load() && !channel_.write(encode_frame(Kind::Busy))) {
    next_heartbeat_ = Deadline::max();
    channel_.shut_down();
  }
  if (now < next_expiry_.load()) return;
  std::erase_if(pins_, [&](const auto& entry) { return entry.second.expiry <= now; });
  auto next = Deadline::max();
  for (const auto& [number, pin] : pins_) next = std::min(next, pin.expiry);
  next_expiry_ = next;
}

}  // namespace npukit::store::transport
