#pragma once

#include <deque>
#include <map>

#include "protocol/frames.h"
#include "sites/remote/completions.h"
#include "sites/remote/connection.h"

namespace sluice::remote {

// The caller's end of a link to a Sluice host. It lives until it is closed. Every callback comes on the
// thread of its Completions, with no lock held. Thread-safe.
class Link : public std::enable_shared_from_this<Link> {
 public:
  // `reply` is null unless the status is good.
  using Handler = std::function<void(const grpc::Status& status, FrameReader* reply)>;

  // Waits for the host's welcome. Throws kNotFound if the host has no links.
  static std::shared_ptr<Link> open(std::shared_ptr<Connection> connection, Completions& completions,
                                    std::function<void(const Link&, const Error&)> closed = {});

  const wire::Welcome& welcome() const { return welcome_; }
  bool is_open() const;

  // Gives the frame's id, and later calls `handler` once. Or it throws, and never does.
  std::uint64_t ask(Frame frame, Handler handler, Clock::time_point due = kNever);

  // For a frame that wants no reply. Throws as `ask` does.
  void tell(Frame frame);

  // Ends a run that has no reply yet.
  void cancel(std::uint64_t run);

  void close();
  void close_when_idle();
  void close_if_overdue();

  Link(std::shared_ptr<Connection> connection, Completions& completions)
      : connection_(std::move(connection)), completions_(completions) {}

 private:
  struct Question {
    Handler handler;
    Clock::time_point due;
  };

  struct Outgoing {
    std::uint64_t id = 0;
    grpc::ByteBuffer bytes;
  };

  void* then(void (Link::*step)(bool));
  void send(Frame frame) SLUICE_REQUIRES(mutex_);
  void write_next() SLUICE_REQUIRES(mutex_);
  void on_started(bool ok);
  void on_read(bool ok);
  void on_written(bool ok);
  void finish_if_quiet() SLUICE_REQUIRES(mutex_);
  void on_finished(bool ok);
  void take(FrameReader& frame);

  const std::shared_ptr<Connection> connection_;
  Completions& completions_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  wire::Welcome welcome_;  // fixed once `open` returns

  mutable Mutex mutex_;
  Condition changed_;
  std::function<void(const Link&, const Error&)> closed_ SLUICE_GUARDED_BY(mutex_);
  std::map<std::uint64_t, Question> questions_ SLUICE_GUARDED_BY(mutex_);
  std::deque<Outgoing> outgoing_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t last_id_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::optional<Error> failure_ SLUICE_GUARDED_BY(mutex_);
  bool was_welcomed_ SLUICE_GUARDED_BY(mutex_) = false;
  bool is_reading_ SLUICE_GUARDED_BY(mutex_) = true;
  bool is_writing_ SLUICE_GUARDED_BY(mutex_) = false;
  bool is_ending_ SLUICE_GUARDED_BY(mutex_) = false;  // nothing more may be written
  bool closes_when_idle_ SLUICE_GUARDED_BY(mutex_) = false;
};

}  // namespace sluice::remote
