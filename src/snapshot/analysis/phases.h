// What a job was doing when it allocated, as far as the stacks tell.
#pragma once

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

enum class Phase : std::uint8_t { NoStack, Other, Loading, Forward, Backward, Optimizer };

inline constexpr FrameId kNoFrame = std::numeric_limits<FrameId>::max();

struct StackMeaning {
  Phase phase = Phase::NoStack;
  Category category = Category::Unknown;  // Unless its phase alone must tell.
  bool in_thread = false;                 // Of Python's threading module.
  // These two are for the forward phase.
  FrameId caller = kNoFrame;  // The line that called the model.
  FrameId entry = kNoFrame;   // The line in the model's own forward().
};

// Works out each stack's meaning on first use.
class StackMeanings {
 public:
  explicit StackMeanings(const Stacks& stacks)
      : stacks_(stacks), of_frames_(stacks.frames().size()), of_stacks_(stacks.size()) {}

  const StackMeaning& of(StackId stack);

 private:
  struct FrameMeaning {
    std::optional<Phase> phase;
    Category category = Category::Unknown;
    bool python = false;
    bool compiles = false;
    bool constructs_layer = false;
    bool wrapper = false;  // It belongs to a library that only passes a call of the model on.
    bool starts_backward_thread = false;
    bool starts_thread = false;
  };

  const FrameMeaning& of_frame(FrameId id);
  StackMeaning work_out(std::span<const FrameId> frames);

  const Stacks& stacks_;
  std::vector<std::optional<FrameMeaning>> of_frames_;
  std::vector<std::optional<StackMeaning>> of_stacks_;
};

struct Allocation {
  EventIndex event = 0;
  std::uint32_t block = 0;  // In History::blocks.
  Phase phase = Phase::NoStack;
};

// The trace's allocations in order. Those without a stack can be in the backward phase.
std::vector<Allocation> list_allocations(const History& history, StackMeanings& meanings);

}  // namespace npukit::snapshot
