#pragma once
// NVRTC defines assert by itself.
