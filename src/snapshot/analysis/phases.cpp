#include "snapshot/analysis/phases.h"

#include <algorithm>

#include "base/text.h"

namespace npukit::snapshot {
namespace {

using Words = std::initializer_list<std::string_view>;

// A shorter run of allocations without stacks is no sign of a backward pass by itself.
constexpr std::ptrdiff_t kMinUnannouncedBackward = 8;

// A frame's function and file, in lower case and with forward slashes.
class Origin {
 public:
  explicit Origin(const Frame& frame)
      : name_(lower_case(frame.name)), path_("/" + lower_case(frame.filename)) {
    std::ranges::replace(path_, '\\', '/');
  }

  [[nodiscard]] bool is(Words names) const { return std::ranges::count(names, name_) > 0; }
  [[nodiscard]] bool name_has(Words parts) const { return has(name_, parts); }
  [[nodiscard]] bool path_has(Words parts) const { return has(path_, parts); }
  [[nodiscard]] bool file_has(Words parts) const {
    return has(std::string_view(path_).substr(path_.rfind('/')), parts);
  }

 private:
  static bool has(std::string_view text, Words parts) {
    return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
  }

  std::string name_;
  std::string path_;
};

bool loads_weights(const Origin& at) {
  return at.is({"from_pretrained", "load_state_dict", "load_model", "load_checkpoint",
                "reset_parameters", "init_flat_param", "build_model", "create_model",
                "model_provider"}) ||
         (at.name_has({"_weight"}) && at.name_has({"init_", "load", "create_"})) ||
         (at.is({"_apply"}) && at.file_has({"module.py"})) ||
         (at.is({"__deepcopy__"}) && at.path_has({"/torch/nn/parameter.py"})) ||
         (at.is({"__init__"}) && at.path_has({"/torch/nn/modules/"}));
}

// Such objects can also be made in every step, so this tells the category but not the phase.
bool constructs_layer(const Origin& at) {
  return at.is({"__init__"}) && !at.file_has({"runner", "executor", "worker"}) &&
         (at.file_has({"model", "layer", "module", "transformer", "linear", "embedding"}) ||
          at.path_has({"/models/", "/layers/"}));
}

bool reserves_kv_cache(const Origin& at) {
  return (at.name_has({"kv_cache", "kvcache"}) && at.name_has({"alloc", "init", "create"})) ||
         at.is({"_init_cache_engine", "init_cache"}) || at.path_has({"/mem_cache/memory_pool"});
}

bool reserves_gradients(const Origin& at) {
  return at.is({"_ddp_init_helper", "_rebuild_buckets"});
}

bool is_optimizer(const Origin& at) {
  return at.path_has({"/optim/optimizer.py", "/torch/optim/", "/torch_npu/optim/",
                      "/apex/optimizers/", "/deepspeed/ops/adam/", "/megatron/core/optimizer/",
                      "/bitsandbytes/optim/"});
}

// torch.compile runs parts of the model many times, to fold constants and to time kernels.
bool compiles(const Origin& at) {
  return at.path_has({"/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py"}) ||
         at.is({"autotune_to_one_config"});
}

std::optional<Phase> phase_of(const Origin& at) {
  if (at.is({"backward", "_engine_run_backward", "unpack_hook"})) return Phase::Backward;
  if (at.is({"forward", "_call_impl", "_wrapped_call_impl"})) return Phase::Forward;
  // Lightning and LBFGS run the whole training step inside the optimizer's, as a closure. vLLM
  // runs the model while it sizes its KV cache.
  if (at.name_has({"closure"}) || at.is({"profile_run", "_dummy_run", "capture_model"}))
    return Phase::Other;
  if (is_optimizer(at)) return Phase::Optimizer;
  if (loads_weights(at) || reserves_kv_cache(at) || reserves_gradients(at)) return Phase::Loading;
  return std::nullopt;
}

Category category_of(const Origin& at) {
  if (reserves_kv_cache(at) || at.path_has({"/transformers/cache_utils.py"}))
    return Category::KvCache;
  if (reserves_gradients(at)) return Category::Gradients;
  return loads_weights(at) ? Category::Weights : Category::Unknown;
}

}  // namespace

const StackMeanings::FrameMeaning& StackMeanings::of_frame(FrameId id) {
  if (of_frames_[id]) return *of_frames_[id];
  const Frame& frame = stacks_.frames()[id];
  FrameMeaning meaning{.python = is_python(frame)};
  if (meaning.python) {
    const Origin at(frame);
    meaning.phase = phase_of(at);
    meaning.category = category_of(at);
    meaning.compiles = compiles(at);
    meaning.constructs_layer = constructs_layer(at);
    meaning.wrapper =
        at.path_has({"/torch/", "/torch_npu/", "/accelerate/", "/deepspeed/", "/peft/"});
    meaning.starts_backward_thread =
        at.path_has({"/torch/autograd/", "/torch/utils/checkpoint.py", "/torch/utils/hooks.py",
                     "/torch/distributed/fsdp/", "/torch/distributed/_composable/"});
    meaning.starts_thread = at.file_has({"/threading.py"});
  } else if (frame.name.starts_with("torch::autograd::Engine::")) {
    meaning.phase = Phase::Backward;
  }
  return of_frames_[id].emplace(meaning);
}

// The innermost frame that tells a phase decides, but all that a backward pass calls is part of it.
StackMeaning StackMeanings::work_out(std::span<const FrameId> frames) {
  StackMeaning stack;
  std::optional<Phase> phase;
  bool backward = false;
  const FrameMeaning* outermost = nullptr;
  bool seen_own_code = false;
  for (const FrameId id : frames) {
    const FrameMeaning& frame = of_frame(id);
    backward |= frame.phase == Phase::Backward;
    if (!frame.python) continue;
    if (frame.compiles) return {.phase = Phase::Loading, .category = Category::Temporary};
    outermost = &frame;
    if (!phase && stack.category == Category::Unknown) {
      stack.category =
          frame.constructs_layer && !seen_own_code ? Category::Weights : frame.category;
    }
    seen_own_code |= !frame.wrapper;
    if (!phase) phase = frame.phase;
    if (frame.phase == Phase::Forward) {
      stack.caller = kNoFrame;
      if (!frame.wrapper) stack.entry = id;
    } else if (stack.caller == kNoFrame && !frame.wrapper) {
      stack.caller = id;
    }
  }
  if (outermost != nullptr) {
    backward |= outermost->starts_backward_thread;
    stack.in_thread = outermost->starts_thread;
  }
  // A backward pass that runs a forward pass again does so for its activations.
  if (backward && phase == Phase::Forward && stack.category == Category::Unknown)
    stack.category = Category::Activations;
  stack.phase = backward         ? Phase::Backward
                : frames.empty() ? Phase::NoStack
                                 : phase.value_or(Phase::Other);
  return stack;
}

const StackMeaning& StackMeanings::of(StackId stack) {
  if (!of_stacks_[stack]) of_stacks_[stack] = work_out(stacks_[stack]);
  return *of_stacks_[stack];
}

// The backward pass runs on a thread that has no Python frames. So without C++ frames it shows as
// allocations that lack a stack, after the call of backward() or after a forward pass.
std::vector<Allocation> list_allocations(const History& history, StackMeanings& meanings) {
  std::vector<Allocation> allocations;
  allocations.reserve(history.blocks.size());
  bool events_have_stacks = false;
  for (const TraceEntry& event : history.device->trace_entries) {
    if (event.action != Action::Alloc) continue;
    const std::uint32_t block = history.block_of_event[static_cast<std::size_t>(event.idx)];
    if (block == History::kNoBlock) continue;
    events_have_stacks |= event.frames != kNoStack;
    allocations.push_back({event.idx, block, meanings.of(history.blocks[block].frames).phase});
  }
  Phase before = Phase::NoStack;  // The last phase that tells anything.
  for (auto at = allocations.begin(); events_have_stacks && at != allocations.end();) {
    if (at->phase != Phase::NoStack) {
      if (at->phase != Phase::Other || before == Phase::Backward) before = at->phase;
      ++at;
      continue;
    }
    const auto end = std::find_if(
        at, allocations.end(), [](const Allocation& one) { return one.phase != Phase::NoStack; });
    // A trace can also begin within a backward pass.
    const bool expected =
        before == Phase::Forward ||
        (at == allocations.begin() && end != allocations.end() && end->phase == Phase::Optimizer);
    const bool backward =
        before == Phase::Backward || (expected && end - at >= kMinUnannouncedBackward);
    for (; at != end; ++at) at->phase = backward ? Phase::Backward : Phase::NoStack;
  }
  return allocations;
}

}  // namespace npukit::snapshot
