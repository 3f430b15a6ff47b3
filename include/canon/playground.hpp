// `canon train` and `canon compare` for block types of your own. Build the program with canon_add_playground.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/canon.hpp>
#include <canon/playground/command.hpp>
#include <canon/playground/models.hpp>

#include <canon/core/restore_macros.inc>
