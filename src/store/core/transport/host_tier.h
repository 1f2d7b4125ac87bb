#pragma once

#include "store/core/copy/copier.h"
#include "store/core/transport/host.h"

namespace npukit::store {

// This is the base of the tiers whose sources are hosts. Host memory goes straight to and from the
// connection, and a device's passes through a buffer.
class HostTier : public Tier {
 public:
  HostTier(Copier& copier, NamespaceId space) : copier_(copier), space_(space) {}

  Statuses read(Source& source, std::span<const ReadRequest> items) final;
  std::vector<Result<RemotePin>> pin(Source& source, Keys keys,
                                     std::chrono::milliseconds duration) final;

 protected:
  Statuses send(Host& host, std::span<const PutItem> items);

 private:
  Copier& copier_;
  const NamespaceId space_;
};

}  // namespace npukit::store
