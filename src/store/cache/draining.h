// A drain has the other hosts copy this host's values, so that it can stop.
#pragma once

#include <functional>

#include "store/cache/cache.h"

namespace npukit::store {

enum class HostPhase { Serving, WarmingUp, Draining };

// Any client of the pool can ask, and it never waits.
HostPhase host_phase(const Pool& pool);
DrainState drain_state(const Pool& pool);

// Values that leave memory during the drain count as left. If it ends before it has listed the
// whole disk, the total is a lower bound.
struct DrainReport {
  enum class End {
    Done,
    NoOtherHost,
    NoSpace,  // The others have taken their share, and keep their own values in place of the rest.
    Refused,  // Some values were taken by no host, as `problem` explains.
    TimedOut,
  };

  End end = End::Done;
  std::string problem;
  Traffic::Flow total;
  Traffic::Flow handed_over;  // It includes those that another host had already.
  std::size_t hosts = 0;      // This many could take values.
};

// The values stay on this host too. It is Busy during another drain, and Unreachable if the pool is
// in a cluster with other hosts and cannot use it. `show` is called after each step.
Result<DrainReport> drain_host(Cache& cache, std::chrono::milliseconds timeout,
                               const std::function<void(const DrainReport&)>& show = {});

}  // namespace npukit::store
