// What a binding moves that is the host's rather than the worker's: interrupts, and the Ascend
// 950's polling threads. Several workers, one after another or at once, may claim the same one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "npukit/bind.h"

namespace npukit::bind {

struct Shared {
  std::string role;  // sq, cq or uvb.
  int id = 0;        // Of the interrupt or thread.
  // The interrupt's PCI address, or the thread's start time. Ids are given out again.
  std::string owner;
  Cpus before;
  Cpus after;
  std::string root;  // The capture that an interrupt is in. Empty for the live host.

  [[nodiscard]] bool is_thread() const { return role == "uvb"; }
  [[nodiscard]] bool same_as(const Shared& other) const;
  [[nodiscard]] std::string title() const;
  [[nodiscard]] Change change(const Cpus& from, const Cpus& to) const;

  // Nothing if it is gone, or its id is now another's.
  [[nodiscard]] std::optional<Cpus> current() const;
  [[nodiscard]] Status move_to(const Cpus& cpus) const;
};

// Those of a one-device plan that the caller may move. The others are appended to `skipped`.
std::vector<Shared> movable_shared(const Plan& plan, const std::string& root,
                                   std::vector<Skipped>& skipped);

// A sentence, if irqbalance is running and may move one of the device's interrupts.
std::optional<std::string> irqbalance_threat(const DevicePlan& plan);

}  // namespace npukit::bind
