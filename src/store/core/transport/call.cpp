#include "store/core/transport/call.h"

#include <algorithm>

#include "base/errors.h"
#include "store/core/key.h"

namespace npukit::store::transport {

PeerCall PeerCall::about(Keys keys) {
  PeerCall call;
  call.parts.reserve(keys.size());
  call.answers.reserve(keys.size());
  for (const std::string_view key : keys) call.add(key);
  return call;
}

void PeerCall::add(std::string_view key, std::uint64_t size) {
  if (key.empty() || key.size() > kMaxFullKeyBytes) {
    answers.emplace_back(invalid_key(key));
  } else if (size > kMaxValueBytes) {
    answers.emplace_back(fail(ErrorCode::InvalidArgument, "a value must be within 256 TiB"));
  } else {
    parts.push_back({.item = answers.size(), .length = size});
    answers.emplace_back();
  }
}

std::vector<Status> PeerCall::statuses() const {
  std::vector<Status> all;
  all.reserve(answers.size());
  for (const auto& answer : answers) all.push_back(answer ? Status() : Failure(answer.error()));
  return all;
}

Result<Answers> ask_about(Link& link, WireRequest request, Keys keys, const Batch& batch,
                          const Timeouts& timeouts) {
  request.items.reserve(batch.size());
  for (const Part& part : batch) request.items.push_back({.key = keys[part.item]});
  NPUKIT_ASSIGN(WireReply reply, link.ask(request, timeouts));
  return std::move(reply.answers);
}

Result<Answers> fetch_batch(Link& link, std::span<const Fetch> items, const PeerCall& call,
                            const Batch& batch, const Timeouts& timeouts, bool counts) {
  WireRequest request{.kind = Kind::Fetch};
  for (const Part& part : batch) {
    const auto& [key, pieces, range] = items[part.item];
    const auto whole = std::ranges::lower_bound(call.parts, part.item, {}, &Part::item);
    request.items.push_back({.key = key,
                             .is_range = range.has_value(),
                             .is_read = counts && !range && part.offset == 0,
                             .size = whole->length,
                             .serial = range ? range->serial : 0,
                             .offset = part.offset + (range ? range->offset : 0),
                             .length = part.length});
  }
  NPUKIT_ASSIGN(WireReply reply, link.ask(request, timeouts));
  Scatter into;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Part& part = batch[i];
    if (reply.answers[i]) into.add_range(items[part.item].pieces, part.offset, part.length);
  }
  NPUKIT_TRY(link.read_values(reply, into, timeouts));
  return std::move(reply.answers);
}

Result<Answers> send_batch(Link& link, std::span<const PutItem> items, const Batch& batch,
                           const Timeouts& timeouts) {
  WireRequest request{.kind = Kind::Offer};
  for (const Part& part : batch) {
    request.items.push_back({.key = items[part.item].key, .size = part.length});
  }
  NPUKIT_ASSIGN(WireReply reply, link.ask(request, timeouts));
  Scatter from;
  std::vector<std::size_t> wanted;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!reply.answers[i]) continue;
    from.add_range(items[batch[i].item].pieces, 0, batch[i].length);
    wanted.push_back(i);
  }
  if (!wanted.empty()) {
    NPUKIT_TRY(link.write_values(from, timeouts));
    NPUKIT_ASSIGN(WireReply stored, link.read_reply(wanted.size(), timeouts));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      reply.answers[wanted[i]] = std::move(stored.answers[i]);
    }
  }
  for (Result<CopyInfo>& answer : reply.answers) {
    if (!answer && answer.error().code == ErrorCode::AlreadyExists) answer = CopyInfo{};
  }
  return std::move(reply.answers);
}

}  // namespace npukit::store::transport
