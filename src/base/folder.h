#pragma once

#include <filesystem>
#include <functional>

namespace sluice {

// Throws unless `folder` is new, or `is_ours` accepts the relative path of every file in it. `kind` is what
// is to be written, such as "bundle".
void require_replaceable(const std::filesystem::path& folder, std::string_view kind,
                         const std::function<bool(const std::filesystem::path&)>& is_ours);

// Has `fill` write into an empty folder, which then takes the place of `folder` in one step, and the
// permissions of what was there. A folder that cannot be replaced, such as a mount point, has its entries
// replaced.
void write_whole_folder(const std::filesystem::path& folder,
                        const std::function<void(const std::filesystem::path& staged)>& fill);

}  // namespace sluice
