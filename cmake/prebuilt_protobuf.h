// Under a sanitizer, protobuf's headers add members to every message. The libraries that we link were built
// without one, so sanitized builds include this first to keep both sides' layouts equal.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
