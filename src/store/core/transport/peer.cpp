#include "store/core/transport/peer.h"

#include "base/errors.h"
#include "store/core/transport/call.h"
#include "store/core/transport/dialer.h"
#include "store/core/transport/thread_pool.h"

namespace npukit::store {
namespace transport {
namespace {

// Threads and idle connections are kept for this many calls at once.
constexpr unsigned kCallsAtOnce = 4;

// Runs one request from start to end, and gives an answer for each part.
using Step =
    std::function<Result<Answers>(const std::shared_ptr<Link>&, const Batch&, const Timeouts&)>;

template <typename Pieces>
std::uint64_t size_of(const Pieces& pieces) {
  constexpr std::uint64_t kTooLarge = kMaxValueBytes + 1;
  std::uint64_t size = 0;
  for (const auto& piece : pieces) {
    size = std::min(size + std::min<std::uint64_t>(piece.size, kTooLarge), kTooLarge);
  }
  return size;
}

std::uint64_t on_wire(std::chrono::milliseconds duration) {
  return std::clamp<std::int64_t>(duration.count(), 0, kMaxDurationMs);
}

class SocketPeer final : public Peer {
 public:
  SocketPeer(const PeerOptions& options, Endpoint endpoint, Credentials credentials)
      : address_(options.address),
        streams_(options.streams),
        ucx_(options.ucx),
        timeouts_{options.timeout},
        dialer_(std::move(endpoint), std::move(credentials), options.busy_timeout),
        links_(dialer_, kCallsAtOnce * streams_),
        pin_links_(dialer_, kCallsAtOnce),
        threads_(kCallsAtOnce * (streams_ - 1)) {}

  Status open_link() {
    return links_.use(timeouts_, [](const std::shared_ptr<Link>&) { return Status{}; });
  }

  std::vector<Status> fetch(std::span<const Fetch> items) override {
    PeerCall call;
    for (const auto& [key, pieces, range] : items) {
      const std::uint64_t size = size_of(pieces);
      const bool is_out_of_range =
          range && range->offset > kMaxValueBytes - std::min(size, kMaxValueBytes);
      call.add(key, is_out_of_range ? UINT64_MAX : size);
    }
    bool counts = true;
    const Step step = [&](const auto& link, const Batch& batch,
                          const Timeouts& timeouts) -> Result<Answers> {
      if (ucx_) NPUKIT_TRY(link->prefer_ucx(timeouts));
      return fetch_batch(*link, items, call, batch, timeouts, counts);
    };
    const RunResult outcome = run(call, links_, timeouts_, Striping::On, step);
    if (outcome.torn.empty()) return call.statuses();

    // A value changed between its stripes. One request holds one value throughout.
    std::erase_if(call.parts, [&](const Part& part) {
      return !std::ranges::binary_search(outcome.torn, part.item);
    });
    counts = false;
    if (outcome.status) {
      run(call, links_, timeouts_, Striping::Off, step);
    } else {
      for (const Part& part : call.parts) call.answers[part.item] = Failure(outcome.status.error());
    }
    return call.statuses();
  }

  std::vector<Status> send(std::span<const PutItem> items) override {
    PeerCall call;
    for (const PutItem& item : items) call.add(item.key, size_of(item.pieces));
    run(call, links_, timeouts_, Striping::Off,
        [&](const auto& link, const Batch& batch, const Timeouts& timeouts) -> Result<Answers> {
          if (ucx_) NPUKIT_TRY(link->prefer_ucx(timeouts));
          return send_batch(*link, items, batch, timeouts);
        });
    return call.statuses();
  }

  std::vector<Result<RemotePin>> pin(Keys keys, std::chrono::milliseconds duration) override {
    PeerCall call = PeerCall::about(keys);
    const std::uint64_t first = next_pin_.fetch_add(keys.size());
    std::vector<std::shared_ptr<Link>> made_on(keys.size());
    run(call, pin_links_, timeouts_, Striping::Off,
        [&](const auto& link, const Batch& batch, const Timeouts& timeouts) -> Result<Answers> {
          WireRequest request{.kind = Kind::Pin, .duration_ms = on_wire(duration)};
          for (const Part& part : batch) {
            request.items.push_back({.key = keys[part.item], .pin = first + part.item});
            made_on[part.item] = link;
          }
          NPUKIT_ASSIGN(WireReply reply, link->ask(request, timeouts));
          return std::move(reply.answers);
        });
    std::vector<Result<RemotePin>> pins;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const Result<CopyInfo>& answer = call.answers[i];
      if (!answer) {
        pins.emplace_back(Failure(answer.error()));
        continue;
      }
      const auto release = [link = made_on[i], number = first + i](Link*) {
        link->release(number);
      };
      pins.emplace_back(RemotePin{{made_on[i].get(), release}, answer->size, answer->serial});
    }
    return pins;
  }

  Result<std::vector<std::optional<CopyInfo>>> describe(Keys keys, Deadline deadline) override {
    PeerCall call = PeerCall::about(keys);
    const Step step = [&](const auto& link, const Batch& batch, const Timeouts& timeouts) {
      return ask_about(*link, {.kind = Kind::Describe}, keys, batch, timeouts);
    };
    const RunResult outcome = run(call, links_, {timeouts_.silence, deadline}, Striping::Off, step);
    NPUKIT_TRY(outcome.status);
    std::vector<std::optional<CopyInfo>> infos(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (call.answers[i]) infos[i] = *call.answers[i];
    }
    return infos;
  }

  Result<Listing> list(Keys keys, std::uint64_t page, Deadline deadline) override {
    WireRequest request{.kind = Kind::List, .argument = page};
    for (const std::string_view key : keys) request.items.push_back({.key = key});
    PeerCall call{.parts = {Part{}}, .answers = Answers(1)};
    Listing listing;
    const Step step = [&](const auto& link, const Batch&,
                          const Timeouts& timeouts) -> Result<Answers> {
      NPUKIT_ASSIGN(listing, link->list(request, timeouts));
      return Answers(1);
    };
    NPUKIT_TRY(run(call, links_, {timeouts_.silence, deadline}, Striping::Off, step).status);
    return listing;
  }

  std::vector<Status> copy_from(std::uint64_t pool_id, Keys keys, Deadline deadline) override {
    PeerCall call = PeerCall::about(keys);
    run(call, links_, {timeouts_.silence, deadline}, Striping::Off,
        [&](const auto& link, const Batch& batch, const Timeouts& timeouts) {
          return ask_about(*link, {.kind = Kind::Copy, .argument = pool_id}, keys, batch, timeouts);
        });
    return call.statuses();
  }

  std::vector<Status> act(Action action, Keys keys, std::chrono::milliseconds duration) override {
    const bool has_keys = takes_keys(action);
    PeerCall call =
        has_keys ? PeerCall::about(keys) : PeerCall{.parts = {Part{}}, .answers = Answers(1)};
    run(call, links_, timeouts_, Striping::Off,
        [&](const auto& link, const Batch& batch, const Timeouts& timeouts) {
          return ask_about(*link, {Kind::Act, action, on_wire(duration)}, keys,
                           has_keys ? batch : Batch(), timeouts);
        });
    return call.statuses();
  }

 private:
  struct RunResult {
    Status status;                  // It is the failure that stopped the call.
    std::vector<std::size_t> torn;  // These items' stripes disagree. They are sorted.
  };

  // Fills in the answers of the call's parts.
  RunResult run(PeerCall& call, LinkPool& links, const Timeouts& timeouts, Striping striping,
                const Step& step) {
    const Batches batches = divide(call.parts, streams_, striping);
    std::vector<Answers> answers(batches.list.size());
    RunResult outcome{run_batches(batches, links, timeouts, step, answers)};
    for (std::size_t b = 0; b < answers.size(); ++b) {
      const Batch& batch = batches.list[b];
      if (answers[b].empty()) answers[b].assign(batch.size(), Failure(outcome.status.error()));
      for (std::size_t i = 0; i < batch.size(); ++i) {
        Result<CopyInfo>& known = call.answers[batch[i].item];
        Result<CopyInfo>& answer = answers[b][i];
        if (batch[i].offset == 0) {
          known = std::move(answer);
        } else if (known ? !answer || *known != *answer : answer.has_value()) {
          outcome.torn.push_back(batch[i].item);
        }
      }
    }
    return outcome;
  }

  // A batch that was not finished has no answers.
  Status run_batches(const Batches& batches, LinkPool& links, Timeouts timeouts, const Step& step,
                     std::vector<Answers>& answers) {
    std::atomic<std::size_t> next{0};
    std::atomic<bool> abandoned{false};
    Error first_error;
    if (batches.streams > 1) timeouts.abandoned = &abandoned;
    const auto run_one = [&](std::size_t b) -> Status {
      if (timeouts.is_over()) return net::no_answer();
      try {
        return links.use(timeouts, [&](const std::shared_ptr<Link>& link) -> Status {
          NPUKIT_ASSIGN(answers[b], step(link, batches.list[b], timeouts));
          return {};
        });
      } catch (const std::exception& error) {
        return Failure(Error{ErrorCode::System, error.what()});
      }
    };
    const auto work = [&] {
      for (std::size_t b = next++; b < answers.size() && !abandoned; b = next++) {
        Status status = run_one(b);
        if (!status && !abandoned.exchange(true)) first_error = std::move(status.error());
      }
    };
    batches.streams > 1 ? threads_.run(batches.streams - 1, work) : work();
    if (!abandoned) return {};
    // Neither a busy agent nor a bad buffer is a reason to think the agent lost.
    const bool is_there =
        first_error.code == ErrorCode::Timeout || first_error.code == ErrorCode::InvalidArgument;
    return fail(is_there ? first_error.code : ErrorCode::Unreachable, "the agent at {}: {}",
                address_, first_error.message);
  }

  const std::string address_;
  const unsigned streams_;
  const bool ucx_;
  const Timeouts timeouts_;
  Dialer dialer_;
  LinkPool links_;
  // Pins end with their connection, so theirs carry nothing that might be cut short.
  LinkPool pin_links_;
  std::atomic<std::uint64_t> next_pin_{0};
  ThreadPool threads_;
};

}  // namespace
}  // namespace transport

Result<std::unique_ptr<Peer>> Peer::make(const PeerOptions& options) {
  if (options.streams == 0 || options.streams > kMaxStreams) {
    return fail(ErrorCode::InvalidArgument, "a peer has 1 to {} streams, not {}", kMaxStreams,
                options.streams);
  }
  for (const auto wait : {options.timeout, options.busy_timeout}) {
    if (wait.count() <= 0 || wait > std::chrono::hours(24)) {
      return fail(ErrorCode::InvalidArgument, "a peer waits from 1 ms to a day, not {} ms",
                  wait.count());
    }
  }
  NPUKIT_ASSIGN(auto endpoint, transport::Endpoint::parse(options.address));
  NPUKIT_ASSIGN(auto credentials,
                transport::Credentials::load(options.security, options.pool_id, options.ucx));
  return std::make_unique<transport::SocketPeer>(options, std::move(endpoint),
                                                 std::move(credentials));
}

Result<std::unique_ptr<Peer>> Peer::connect(const PeerOptions& options) {
  using enum ErrorCode;
  auto peer = make(options);
  if (!peer) {
    const bool is_address = transport::Endpoint::parse(options.address).has_value();
    return fail(is_address ? System : Unreachable, "{}", peer.error().message);
  }
  const Status opened = static_cast<transport::SocketPeer&>(**peer).open_link();
  if (opened) return peer;
  const ErrorCode code = opened.error().code == OutOfMemory ? System : opened.error().code;
  const bool stays =
      code == PermissionDenied || code == Incompatible || code == Busy || code == System;
  return fail(stays ? code : Unreachable, "the agent at {}: {}", options.address,
              opened.error().message);
}

}  // namespace npukit::store
