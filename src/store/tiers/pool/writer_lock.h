#pragma once

#include <chrono>

#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// The writer lock is a futex word that holds its owner's ClientId. A waiter takes it over only when
// the owner's file lock is free, which proves the owner dead; it then sets needs_recovery.
Status lock_writers(Attachment& attachment, std::chrono::milliseconds timeout);
void unlock_writers(IndexHeader& header);

}  // namespace npukit::store
