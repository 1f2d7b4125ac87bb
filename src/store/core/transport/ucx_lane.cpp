// Each lane has a UCX worker of its own, since destroying one is the only sure way to end its
// transfers. Bytes go as tagged messages, which both ends cut at the same places.
#include <deque>

#include "base/errors.h"
#include "store/core/transport/ucx.h"
#include "store/core/transport/ucx_library.h"

namespace npukit::store::transport {
namespace {

// Each message that completes restarts the timeout.
constexpr std::uint64_t kMessageBytes = 1 << 20;
constexpr std::size_t kMessagesInFlight = 16;
// Not everything that UCX waits for has an event, such as space in a shared-memory queue.
constexpr std::chrono::milliseconds kMaxPause{5};
constexpr std::chrono::microseconds kSpin{200};
constexpr std::chrono::milliseconds kClosing{20};

class WorkerLane final : public UcxLane {
 public:
  WorkerLane(const UcxLibrary& ucx, int control) : ucx_(ucx), control_(control) {}
  ~WorkerLane() override { close(); }

  Status start(Role role) {
    NPUKIT_ASSIGN(context_, ucx_.context_for(control_, role));
    const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    NPUKIT_TRY(ucx_.check(ucx_.ucp_worker_create(context_.get(), &params, &worker_), "start"));
    NPUKIT_TRY(ucx_.check(ucx_.ucp_worker_get_efd(worker_, &events_), "set up events"));
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    NPUKIT_TRY(ucx_.check(ucx_.ucp_worker_get_address(worker_, &address, &size), "get an address"));
    address_.assign(reinterpret_cast<const char*>(address), size);
    ucx_.ucp_worker_release_address(worker_, address);
    return {};
  }

  [[nodiscard]] std::string address() const override { return address_; }

  Status connect(std::string_view address, std::uint64_t tag) override {
    next_tag_ = tag;
    const auto note_error = [](void* lane, ucp_ep_h, ucs_status_t status) {
      static_cast<WorkerLane*>(lane)->error_ = status;
    };
    const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                               UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                               UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                 .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                                 .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                 .err_handler = {note_error, this}};
    return ucx_.check(ucx_.ucp_ep_create(worker_, &params, &endpoint_), "connect");
  }

  Status send(Scatter& from, const Timeouts& timeouts) override {
    return closing_on_error(transfer(from, true, timeouts));
  }
  Status receive(Scatter& into, const Timeouts& timeouts) override {
    return closing_on_error(transfer(into, false, timeouts));
  }

  Status wait_for_control(short events, const Timeouts& timeouts) override {
    const Timeouts once = timeouts.from_now();
    for (const auto start = Clock::now();;) {
      if (ucx_.ucp_worker_progress(worker_) == 0 && sleep_briefly(events, start)) return {};
      if (once.is_over()) return wait_for(control_, events, once);
    }
  }

 private:
  struct Message {
    void* request = nullptr;
    std::vector<ucp_dt_iov_t> pieces;
  };

  Status transfer(Scatter& bytes, bool is_sending, const Timeouts& timeouts) {
    Timeouts once = timeouts.from_now();
    for (auto last_event = Clock::now(); !bytes.empty() || !in_flight_.empty();) {
      if (!bytes.empty() && in_flight_.size() < kMessagesInFlight) {
        NPUKIT_TRY(submit(bytes, is_sending));
        once = timeouts.from_now();
        continue;
      }
      const ucs_status_t status = ucx_.ucp_request_check_status(in_flight_.front().request);
      if (status != UCS_INPROGRESS) {
        ucx_.ucp_request_free(in_flight_.front().request);
        in_flight_.pop_front();
        NPUKIT_TRY(check_transfer(status));
        once = timeouts.from_now();
        continue;
      }
      NPUKIT_TRY(check_transfer(error_));
      if (ucx_.ucp_worker_progress(worker_) != 0) {
        last_event = Clock::now();
      } else if (sleep_briefly(POLLRDHUP, last_event)) {
        return fail(ErrorCode::Closed, "it closed the connection");
      } else if (once.is_over()) {
        return net::no_answer();
      }
    }
    return {};
  }

  Status submit(Scatter& bytes, bool is_sending) {
    Scatter next;
    bytes.move_to(next, kMessageBytes);
    Message& message = in_flight_.emplace_back();
    for (const iovec& piece : next.pieces()) {
      message.pieces.push_back({piece.iov_base, piece.iov_len});
    }
    const bool is_whole = message.pieces.size() == 1;
    void* const buffer = is_whole ? message.pieces[0].buffer : message.pieces.data();
    const std::size_t count = is_whole ? next.bytes() : message.pieces.size();
    const ucp_request_param_t params{
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .datatype = is_whole ? ucp_dt_make_contig(1) : ucp_dt_make_iov(),
        .memory_type = UCS_MEMORY_TYPE_HOST};
    const ucp_tag_t tag = next_tag_++;
    void* const request =
        is_sending ? ucx_.ucp_tag_send_nbx(endpoint_, buffer, count, tag, &params)
                   : ucx_.ucp_tag_recv_nbx(worker_, buffer, count, tag, ~ucp_tag_t{0}, &params);
    if (UCS_PTR_IS_PTR(request)) {
      message.request = request;
      return {};
    }
    in_flight_.pop_back();
    return check_transfer(UCS_PTR_STATUS(request));
  }

  [[nodiscard]] Status check_transfer(ucs_status_t status) const {
    return ucx_.check(status, "move a value");
  }

  // Sleeps until UCX may have work. Returns true if the control socket has one of `events`.
  bool sleep_briefly(short events, Deadline last_event) {
    std::chrono::nanoseconds length = kMaxPause;
    if (ucx_.ucp_worker_arm(worker_) != UCS_OK) {
      length = Clock::now() - last_event < kSpin ? std::chrono::microseconds(0) : kSpin;
    }
    const timespec timeout{0, length.count()};
    std::array<pollfd, 2> wanted{{{control_, events}, {events_, POLLIN}}};
    return ppoll(wanted.data(), length == kMaxPause ? 2 : 1, &timeout, nullptr) > 0 &&
           wanted[0].revents != 0;
  }

  Status closing_on_error(Status status) {
    if (!status) close();
    return status;
  }

  void close() {
    if (worker_ == nullptr) return;
    for (const Message& message : in_flight_) ucx_.ucp_request_cancel(worker_, message.request);
    if (endpoint_ != nullptr) {
      const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
      void* const request = ucx_.ucp_ep_close_nbx(endpoint_, &params);
      if (UCS_PTR_IS_PTR(request)) in_flight_.push_back({request});
    }
    const auto limit = Clock::now() + kClosing;
    for (const Message& message : in_flight_) {
      while (ucx_.ucp_request_check_status(message.request) == UCS_INPROGRESS &&
             Clock::now() < limit) {
        ucx_.ucp_worker_progress(worker_);
      }
      ucx_.ucp_request_free(message.request);
    }
    ucx_.ucp_worker_destroy(std::exchange(worker_, nullptr));
    in_flight_.clear();
  }

  const UcxLibrary& ucx_;
  const int control_;
  std::shared_ptr<ucp_context> context_;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  int events_ = -1;
  std::string address_;
  ucp_tag_t next_tag_ = 0;
  std::atomic<ucs_status_t> error_{UCS_OK};
  std::deque<Message> in_flight_;
};

}  // namespace

Result<std::unique_ptr<UcxLane>> UcxLane::open(int control, Role role) {
  NPUKIT_TRY(UcxLibrary::get());
  auto lane = std::make_unique<WorkerLane>(*UcxLibrary::get(), control);
  NPUKIT_TRY(run_on_own_thread([&] { return lane->start(role); }));
  return lane;
}

}  // namespace npukit::store::transport
