#include "platform/division_guard.h"

#include <ucontext.h>

#include <csignal>
#include <cstdint>
#include <mutex>
#include <utility>

namespace sluice {
namespace {

thread_local std::atomic<bool>* trapped_flag = nullptr;

#ifdef __x86_64__

struct sigaction previous_action;

constexpr std::uint8_t kDivideBytes = 0xf6;  // the form of DIV and IDIV whose results are both in AX

// REX, operand and address size, or segment.
bool is_prefix(unsigned byte) {
  return (byte & 0xf0U) == 0x40 || (byte >= 0x64 && byte <= 0x67) || (byte & 0xe7U) == 0x26;
}

// The length of a ModR/M byte, with the SIB byte and displacement that it calls for.
int operand_length(const std::uint8_t* operand) {
  const unsigned mode = operand[0] >> 6U;
  if (mode == 3) return 1;  // a register
  const int length = (operand[0] & 7U) == 4 ? 2 : 1;
  const unsigned base = operand[length - 1] & 7U;
  if (mode == 1) return length + 1;
  return mode == 2 || base == 5 ? length + 4 : length;
}

void pass_to_previous_handler(int number, siginfo_t* info, void* context) {
  if ((previous_action.sa_flags & SA_SIGINFO) != 0)
    return previous_action.sa_sigaction(number, info, context);
  const auto handler = previous_action.sa_handler;
  if (handler != SIG_DFL && handler != SIG_IGN) return handler(number);
  if (handler == SIG_IGN && info->si_code <= 0) return;  // only a signal that was sent can be ignored
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// Stepping over the instruction lets the kernel finish and clean up, which a jump out of it would not.
void on_arithmetic_fault(int number, siginfo_t* info, void* context) {
  if (trapped_flag == nullptr || info->si_code != FPE_INTDIV)
    return pass_to_previous_handler(number, info, context);
  trapped_flag->store(true);
  const auto* const instruction = static_cast<const std::uint8_t*>(info->si_addr);
  const std::uint8_t* opcode = instruction;
  while (is_prefix(*opcode)) ++opcode;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_RIP] += (opcode - instruction) + 1 + operand_length(opcode + 1);
  if (*opcode == kDivideBytes) {
    registers[REG_RAX] -= registers[REG_RAX] & 0xffff;
  } else {
    registers[REG_RAX] = registers[REG_RDX] = 0;
  }
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_arithmetic_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGFPE, &action, &previous_action);
}

#else

void install_handler() {}  // other processors do not trap

#endif

}  // namespace

void survive_division_faults() {
  static std::once_flag installed;
  std::call_once(installed, install_handler);
}

DivisionGuard::DivisionGuard(std::atomic<bool>& trapped) : outer_(std::exchange(trapped_flag, &trapped)) {}

DivisionGuard::~DivisionGuard() {
  trapped_flag = outer_;
}

}  // namespace sluice
