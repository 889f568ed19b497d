#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "protocol/frames.h"
#include "server/inference.h"

namespace sluice {

// The runs that a front has ordered over one link. Each begins when all of its inputs have come, from the
// front or from other hosts. Its outputs then go along its routes, and its result says which were delivered.
// Thread-safe. It calls nothing with its lock held.
class Orders : public std::enable_shared_from_this<Orders> {
 public:
  // Sends the result of the frame with this id. `inference` holds its bytes' share of the budget.
  using Send = std::function<void(std::uint64_t id, Frame result, std::shared_ptr<Inference> inference)>;
  using Receipt = std::function<void(const std::optional<Error>&)>;

  Orders(Service& service, std::shared_ptr<Client> client, const Caller& caller, Send send);

  // None of these throws: a failure is the run's result.
  void take_order(FrameReader& frame, const std::optional<Error>& refusal);
  // A delivery may overtake its order, and then waits for it. `sender` pays for that.
  void take_delivery(const grpc::ByteBuffer& bytes, FrameReader& frame, const std::shared_ptr<Client>& sender,
                     const Receipt& receipt);
  void cancel(std::uint64_t id);
  // Cancels every run, and refuses later deliveries.
  void close();

  struct Counts {
    std::size_t awaiting = 0;  // their inputs
    std::size_t begun = 0;
  };
  Counts counts() const;

 private:
  struct Run;
  struct EarlyDelivery {
    grpc::ByteBuffer bytes;
    std::unique_ptr<ByteBudget::Lease> lease;
    Receipt receipt;
  };

  void open(Run& run, const FrameReader& frame);
  void add_inputs(const std::shared_ptr<Run>& run, FrameReader& frame, bool from_order);
  void deliver(std::uint64_t id, FrameReader& frame, const Receipt& receipt);
  void begin(const std::shared_ptr<Run>& run);
  void pass_on(const std::shared_ptr<Run>& run);
  void answer(Run& run);
  void end(Run& run, Frame result, const std::optional<Error>& error);

  Service& service_;
  const std::shared_ptr<Client> client_;
  const std::string authorization_;
  const Caller caller_;
  const Send send_;

  mutable Mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Run>> runs_ SLUICE_GUARDED_BY(mutex_);
  std::multimap<std::uint64_t, EarlyDelivery> early_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t last_order_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t begun_ SLUICE_GUARDED_BY(mutex_) = 0;
  bool is_closed_ SLUICE_GUARDED_BY(mutex_) = false;
};

// The result that says so.
Frame result_for(const std::optional<Error>& error);

}  // namespace sluice
