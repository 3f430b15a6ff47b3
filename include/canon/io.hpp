// Checkpoints, configs and safetensors. This needs nlohmann/json, through the target canon::io.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/canon.hpp>
#include <canon/io/checkpoint.hpp>
#include <canon/model/type_name.hpp>

#include <canon/core/restore_macros.inc>
