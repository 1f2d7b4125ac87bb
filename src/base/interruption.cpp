#include "base/interruption.h"

#include <utility>

namespace npukit {
namespace {

// The function may be slow, so the short waits of a busy pool never call it.
constexpr std::chrono::milliseconds kInterruptInterval{50};

thread_local InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> is_due)
    : is_due_(std::move(is_due)), outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

Status InterruptScope::check() {
  InterruptScope* const scope = innermost_scope;
  if (scope == nullptr || !scope->is_due_) return {};
  const auto now = std::chrono::steady_clock::now();
  if (!scope->is_interrupted_ && now >= scope->next_call_) {
    const bool is_first_round = scope->next_call_ == std::chrono::steady_clock::time_point();
    scope->next_call_ = now + kInterruptInterval;
    const InterruptScope own_waits;  // A signal's handler may use the library too.
    scope->is_interrupted_ = !is_first_round && scope->is_due_();
  }
  if (!scope->is_interrupted_) return {};
  return fail(ErrorCode::Timeout, "the wait for another process was interrupted");
}

}  // namespace npukit
