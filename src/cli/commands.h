#pragma once

#include "cli/arguments.h"

// Each prints its result to stdout, or throws.
namespace sluice::cli {

void devices_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void partition_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void export_command(const Arguments& arguments);
void import_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void generate_command(const Arguments& arguments);
void profile_command(const Arguments& arguments);
void params_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void serve_command(const Arguments& arguments);
void status_command(const Arguments& arguments);
void reload_command(const Arguments& arguments);

}  // namespace sluice::cli
