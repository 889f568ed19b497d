#include "engines/onnxruntime/errors.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kAbsent = std::string::npos;

// The length of "void ns::function(arguments) const [with T = int] " at the start of the text, or 0.
std::size_t signature_length(std::string_view text) {
  const std::size_t open = text.find('(');
  if (open == kAbsent || text.find("onnxruntime::") > open || text.find(": ") < open) return 0;
  int depth = 0;
  for (std::size_t at = open; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    if (rest.front() == '(' || rest.front() == '[') ++depth;
    if (rest.front() == ')' || rest.front() == ']') --depth;
    if (depth == 0 && rest.front() == ' ' && !rest.starts_with(" const ") && !rest.starts_with(" [with "))
      return at + 1;
  }
  return 0;
}

// The position of the space after the first "file.cc:12".
std::size_t find_end_of_location(std::string_view text) {
  for (std::size_t colon = text.find(':'); colon != kAbsent; colon = text.find(':', colon + 1)) {
    const std::string_view file = text.substr(0, colon);
    const std::size_t end = text.find_first_not_of("0123456789", colon + 1);
    if (end != kAbsent && end > colon + 1 && text[end] == ' ' &&
        (file.ends_with(".cc") || file.ends_with(".cu") || file.ends_with(".h")))
      return end;
  }
  return kAbsent;
}

// A citation is "/path/file.cc:12 ", and then a signature, "condition was false. ", or both.
void erase_citations(std::string& message) {
  constexpr std::string_view kCheck = " was false. ";
  while (true) {
    const std::size_t space = find_end_of_location(message);
    if (space == kAbsent) return;
    const std::size_t begin = message.rfind(' ', space - 1) + 1;
    const std::size_t check = message.find(kCheck, space);
    const std::size_t end =
        check != kAbsent ? check + kCheck.size() : space + 1 + signature_length(message.substr(space + 1));
    message.erase(begin, end - begin);
  }
}

// A failed call of CUDA or its libraries ends with " ; GPU=0 ; hostname=... ; expr=call(arguments); ", and
// perhaps with a dump of cuDNN's graph. Only the call's name is worth keeping.
void shorten_failed_call(std::string& message) {
  constexpr std::string_view kCall = " ; expr=";
  const std::size_t details = message.find(" ; GPU=");
  const std::size_t call = message.find(kCall, details);
  if (call == kAbsent) return;
  const std::size_t name = call + kCall.size();
  message =
      message.substr(0, details) + ", in " + message.substr(name, message.find_first_of("(;", name) - name);
}

// Whether a kernel failed for want of memory, or through its device, and not because of its inputs.
bool is_our_fault(const std::string& cause) {
  const std::string lower = lower_case(cause);
  return std::ranges::any_of(
      std::array{"allocat", "bad_alloc", "out of memory", "cuda", "cudnn", "cublas", "not implemented"},
      [&](const char* sign) { return lower.find(sign) != kAbsent; });
}

std::string in_plain_words(std::string cause) {
  constexpr std::string_view kBroadcast = "Attempting to broadcast an axis by a dimension other than 1. ";
  if (std::string_view sizes = cause; take_prefix(sizes, kBroadcast)) {
    return fmt::format("the sizes {} and {} do not match; an input may be longer than the model allows",
                       split(sizes, ' ').front(), split(sizes, ' ').back());
  }
  if (cause.starts_with("sto") && cause.size() <= 6) return "a string is not a number, or is out of range";
  for (const std::string_view function : {"Compute ", "ComputeInternal "}) {
    if (cause.starts_with(function)) cause.erase(0, function.size());
  }
  return cause;
}

// A model that has loaded runs on some inputs, so what its kernel refuses is the request. Of nested nodes,
// the innermost has the cause.
std::optional<Error> kernel_failure(const std::string& message) {
  constexpr std::string_view kStart = "Non-zero status code returned while running ";
  constexpr std::string_view kName = " node. Name:'";
  constexpr std::string_view kCause = "' Status Message: ";
  const std::size_t start = message.rfind(kStart);
  const std::size_t name = message.find(kName, start);
  const std::size_t cause = message.find(kCause, name);
  if (cause == kAbsent) return std::nullopt;
  const auto between = [&](std::size_t begin, std::size_t end) { return message.substr(begin, end - begin); };
  const std::string op = between(start + kStart.size(), name);
  const std::string node = between(name + kName.size(), cause);
  const std::string why = message.substr(cause + kCause.size());
  const std::string subject =
      node.empty() ? fmt::format("a node ({})", op) : fmt::format("node {} ({})", quote(node), op);
  if (is_our_fault(why)) return Error(ErrorCode::kInternal, fmt::format("{} failed: {}", subject, why));
  return Error(ErrorCode::kInvalid,
               fmt::format("{} cannot take this request: {}", subject, in_plain_words(why)));
}

}  // namespace

Error bad_division() {
  return {ErrorCode::kInvalid, "an integer division by zero, or one that overflows"};
}

Error translate(const Ort::Exception& exception) {
  std::string message(trim(exception.what()));
  if (message.ends_with("Integer division by zero") || message.ends_with("Integer modulo by zero"))
    return bad_division();
  std::ranges::replace(message, '\n', ' ');
  shorten_failed_call(message);
  erase_citations(message);
  if (const std::optional<Error> failure = kernel_failure(message)) return *failure;
  return {exception.GetOrtErrorCode() == ORT_INVALID_ARGUMENT ? ErrorCode::kInvalid : ErrorCode::kInternal,
          message};
}

}  // namespace sluice
