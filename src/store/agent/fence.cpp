#include "store/agent/fence.h"

#include "store/core/indices.h"

namespace npukit::store {
namespace {

Failure out_of_touch() {
  return fail(ErrorCode::NotFound, "the host may have missed the value's removal");
}

}  // namespace

template <typename Answer, typename Call>
std::vector<Answer> FencedBackend::unless_hidden(Keys keys, const Answer& hidden, Call call) {
  const bool is_peer = audience_ == Audience::Peers;
  const WallTime hidden_until = is_peer ? fence_.for_peers() : fence_.for_own_disk();
  if (hidden_until == 0) return call(keys);
  const auto copies = inner_.describe(keys);
  // A key with no copy now could have one by the time of the call.
  const auto shown = indices_where(keys.size(), [&](std::uint32_t i) {
    return copies[i] &&
           (copies[i]->put_at > hidden_until || (!is_peer && copies[i]->tier == TierKind::Memory));
  });
  std::vector<Answer> answers(keys.size(), hidden);
  scatter(call(pick(keys, shown)), shown, answers);
  return answers;
}

std::vector<std::optional<CopyInfo>> FencedBackend::describe(Keys keys) {
  return unless_hidden(keys, std::optional<CopyInfo>(),
                       [this](Keys some) { return inner_.describe(some); });
}

std::vector<std::optional<Held>> FencedBackend::hold(Keys keys, Purpose purpose) {
  return unless_hidden(keys, std::optional<Held>(),
                       [&](Keys some) { return inner_.hold(some, purpose); });
}

// A put must not count on a value that a missed removal will take.
std::vector<Result<Incoming>> FencedBackend::reserve(Keys keys,
                                                     std::span<const std::uint64_t> sizes) {
  std::vector<Result<Incoming>> reserved = inner_.reserve(keys, sizes);
  if (fence_.for_peers() == 0) return reserved;
  const auto shown = describe(keys);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (reserved[i] || reserved[i].error().code != ErrorCode::AlreadyExists || shown[i]) continue;
    reserved[i] = fail(ErrorCode::Busy, "the host has the key, but may have missed its removal");
  }
  return reserved;
}

// Other hosts' removals come through the directory's log, and their times are on other clocks.
std::vector<Status> FencedBackend::remove(Removals removals, RemovalScope scope) {
  if (audience_ == Audience::OwnClients) return inner_.remove(removals, scope);
  return {removals.size(), fail(ErrorCode::Unsupported, "only a pool's own clients can remove")};
}

std::vector<Status> FencedBackend::retain(Keys keys, std::chrono::milliseconds duration) {
  return unless_hidden(keys, Status(out_of_touch()),
                       [&](Keys some) { return inner_.retain(some, duration); });
}

Listing FencedBackend::list(Keys keys, std::uint64_t page) {
  Listing listing = inner_.list(keys, page);
  if (fence_.for_peers() == 0) return listing;
  std::erase_if(listing.values, [this](const ListedValue& value) {
    const std::string_view key = value.key;
    return !describe({&key, 1}).front();
  });
  return listing;
}

std::vector<Status> FencedBackend::act(Action action, Keys keys) {
  if (action != Action::Prefetch && action != Action::Explain) return inner_.act(action, keys);
  std::vector<Status> answers = unless_hidden(keys, Status(out_of_touch()),
                                              [&](Keys some) { return inner_.act(action, some); });
  if (action == Action::Prefetch) return answers;
  // Only a value that is there is out of reach.
  const std::vector<Status> own = inner_.act(action, keys);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!own[i]) answers[i] = own[i];
  }
  return answers;
}

}  // namespace npukit::store
