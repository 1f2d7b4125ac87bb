#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "store/core/transport/batches.h"
#include "store/core/transport/link.h"
#include "store/core/transport/peer.h"

namespace npukit::store::transport {

using Answers = std::vector<Result<CopyInfo>>;

// Sorts a call's items into those that can be sent and those that have their answer.
struct PeerCall {
  static PeerCall about(Keys keys);

  void add(std::string_view key, std::uint64_t size = 0);
  [[nodiscard]] std::vector<Status> statuses() const;

  std::vector<Part> parts;
  Answers answers;
};

// Each gives an answer for each part of the batch. After an error the link is useless.
Result<Answers> ask_about(Link& link, WireRequest request, Keys keys, const Batch& batch,
                          const Timeouts& timeouts);
// With `counts`, whole values count as read.
Result<Answers> fetch_batch(Link& link, std::span<const Fetch> items, const PeerCall& call,
                            const Batch& batch, const Timeouts& timeouts, bool counts);
Result<Answers> send_batch(Link& link, std::span<const PutItem> items, const Batch& batch,
                           const Timeouts& timeouts);

}  // namespace npukit::store::transport
