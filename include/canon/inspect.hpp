// Measurements inside a model, on either back end.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/inspect/gradient_norms.hpp>
#include <canon/inspect/logit_scope.hpp>
#include <canon/inspect/mixing.hpp>
#include <canon/inspect/ranks.hpp>
#include <canon/inspect/trace.hpp>
#include <canon/version.hpp>

#include <canon/core/restore_macros.inc>
